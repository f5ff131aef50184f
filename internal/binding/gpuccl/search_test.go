//go:build cgo && gpu

package gpuccl_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

// finding is what a new process makes of a library.
type finding struct {
	Path, Version, Reason string
	Missing               bool
}

func probe(context.Context) error {
	found := map[string]finding{}
	for _, l := range ccl.Libraries() {
		f := finding{Path: l.Path, Version: l.Version, Missing: errors.Is(l.Err, errs.ErrNotSupported)}
		if l.Err != nil {
			f.Reason = l.Err.Error()
		}
		found[l.Name] = f
	}
	text, err := json.Marshal(found)
	fmt.Println(string(text))
	return err
}

func probed(t *testing.T, m mode, env ...string) finding {
	var found map[string]finding
	require.NoError(t, json.Unmarshal([]byte(testutil.Start(t, "probe", env).Finish(0)), &found))
	return found[m.library()]
}

// unsearched takes away every place that a variable names.
var unsearched = []string{
	"HALYARD_NCCL_LIBRARY=", "HALYARD_MCCL_LIBRARY=", "LD_LIBRARY_PATH=", "NCCL_HOME=", "CUDA_HOME=",
	"VIRTUAL_ENV=", "CONDA_PREFIX=", "PATH=", "HOME=", "MACA_PATH=/nonexistent",
}

func probedAlone(t *testing.T, m mode, env ...string) finding {
	return probed(t, m, append(append([]string{}, unsearched...), env...)...)
}

// skipIfInstalled is for a machine whose own library lies before the places that a test makes.
func skipIfInstalled(t *testing.T, m mode) {
	if path := probedAlone(t, m).Path; path != "" {
		t.Skipf("%s would be found first", path)
	}
}

// place puts the simulated library of that name at the path.
func place(t *testing.T, path ...string) string {
	file := filepath.Join(path...)
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o755))
	require.NoError(t, os.Symlink(filepath.Join(sim.Dir(), filepath.Base(file)), file))
	return file
}

func TestNCCLIsSoughtInOrder(t *testing.T) {
	skipIfInstalled(t, nccl)
	const file, wheel = "libnccl.so.2", "lib/python3.12/site-packages/nvidia/nccl/lib"
	root := filepath.Join(t.TempDir(), "with [brackets] and spaces")
	places := []string{
		place(t, root, "named", file), place(t, root, "loader", file), place(t, root, "nccl/lib", file), place(t, root, "cuda/lib64", file),
		place(t, root, "venv", wheel, file), place(t, root, "conda", wheel, file), place(t, root, "conda/lib", file),
		place(t, root, "usr", wheel, file), place(t, root, "usr/local/lib/python3.11/dist-packages/nvidia/nccl/lib", file),
		place(t, root, "home/.local", wheel, file),
	}
	require.NoError(t, os.Mkdir(root+"/usr/bin", 0o755))
	require.NoError(t, os.WriteFile(root+"/usr/bin/python3", nil, 0o755))
	env := []string{
		"LD_LIBRARY_PATH=" + root + "/loader", "NCCL_HOME=" + root + "/nccl", "CUDA_HOME=" + root + "/cuda", "VIRTUAL_ENV=" + root + "/venv",
		"CONDA_PREFIX=" + root + "/conda", "PATH=" + root + "/usr/bin", "HOME=" + root + "/home",
	}
	named := append([]string{"HALYARD_NCCL_LIBRARY=" + places[0]}, env...)
	assert.Equal(t, finding{Path: places[0], Version: "2.32.3"}, probedAlone(t, nccl, named...))
	require.NoError(t, os.Remove(places[0]))
	assert.Contains(t, probedAlone(t, nccl, named...).Reason, "HALYARD_NCCL_LIBRARY names a library that cannot be loaded", "it never falls back")

	for _, path := range places[1:] {
		assert.Equal(t, path, probedAlone(t, nccl, env...).Path)
		require.NoError(t, os.Remove(path))
	}
	found := probedAlone(t, nccl, env...)
	assert.True(t, found.Missing)
	assert.Regexp(t, `libnccl.so.2 was not found \(tried the loader's path, .*/conda/lib.*HALYARD_NCCL_LIBRARY`, found.Reason)
}

func TestABrokenLibraryIsPassedOverButNotForgotten(t *testing.T) {
	skipIfInstalled(t, nccl)
	root := t.TempDir()
	require.NoError(t, os.Mkdir(root+"/lib64", 0o755))
	require.NoError(t, os.WriteFile(root+"/lib64/libnccl.so.2", []byte("not a library"), 0o644))
	found := probedAlone(t, nccl, "CUDA_HOME="+root)
	assert.False(t, found.Missing)
	assert.Contains(t, found.Reason, "is there but cannot be loaded: "+root)
	assert.Equal(t, place(t, root, "lib/libnccl.so.2"), probedAlone(t, nccl, "CUDA_HOME="+root, "CONDA_PREFIX="+root).Path)

	assert.Contains(t, probed(t, nccl, "HALYARD_NCCL_LIBRARY="+sim.Dir()+"/libmccl.so").Reason, "libmccl.so is from MetaX, not from NVIDIA")
}

func TestMooreThreadsLibraryIsRefused(t *testing.T) {
	assert.Regexp(t, "has no mcclCommMcDevice, so it is not from MetaX", probed(t, mccl, "HALYARD_SIM_HIDE=mcclCommMcDevice").Reason)

	skipIfInstalled(t, mccl)
	root := t.TempDir()
	require.NoError(t, os.WriteFile(root+"/namesake.c", []byte("int mcclCommMuDevice(void) { return 0; }\n"), 0o644))
	output, err := exec.CommandContext(t.Context(), "gcc", "-shared", "-fPIC", "-Wl,-soname,libmccl.so", "-o", root+"/libmccl.so", root+"/namesake.c").CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Regexp(t, root+"/libmccl.so is from Moore Threads, not from MetaX", probedAlone(t, mccl, "LD_LIBRARY_PATH="+root).Reason)

	metax := place(t, root, "maca/lib/libmccl.so")
	assert.Equal(t, finding{Path: metax, Version: "2.30.4"}, probedAlone(t, mccl, "LD_LIBRARY_PATH="+root, "MACA_PATH="+root+"/maca"))
	onPath := place(t, root, "loader/libmccl.so")
	assert.Equal(t, onPath, probedAlone(t, mccl, "LD_LIBRARY_PATH="+filepath.Dir(onPath), "MACA_PATH="+root+"/maca").Path)
}
