//go:build cgo && gpu && nvml

package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sysfs"
)

func zipped(t *testing.T, content []byte) []byte {
	var packed bytes.Buffer
	w := testutil.Must(gzip.NewWriterLevel(&packed, gzip.BestSpeed))(t)
	testutil.Must(w.Write(content))(t)
	require.NoError(t, w.Close())
	return packed.Bytes()
}

// entries is a piece of a tar file, whose files hold only the letter x.
func entries(t *testing.T, headers ...tar.Header) []byte {
	var raw bytes.Buffer
	w := tar.NewWriter(&raw)
	for _, header := range headers {
		require.NoError(t, w.WriteHeader(&header))
		testutil.Must(w.Write(bytes.Repeat([]byte("x"), int(min(header.Size, 1<<20)))))(t)
	}
	_ = w.Flush() // it fails for a file that is left unfinished on purpose
	return raw.Bytes()
}

func archive(t *testing.T, headers ...tar.Header) []byte {
	return zipped(t, append(entries(t, headers...), make([]byte, 1024)...))
}

func linkTo(name, target string) tar.Header {
	return tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeSymlink}
}

// The program is built as users do, since the race detector does not fit under the cap.
func TestBadBundlesAndTreesAreRefusedUnderAMemoryCap(t *testing.T) {
	testutil.Long(t)
	program := filepath.Join(t.TempDir(), "devinfo")
	out, err := exec.Command("go", "build", "-tags=", "-o", program, ".").CombinedOutput()
	require.NoError(t, err, "%s", out)
	refused := func(t *testing.T, path, because string) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, "sh", "-c", `ulimit -v 1048576 && exec "$@"`, "sh", program, "topo", "--sysfs-only", "--sysfs", path)
		out, _ := cmd.CombinedOutput()
		assert.Equal(t, 2, cmd.ProcessState.ExitCode())
		assert.Regexp(t, `^devinfo topo: --sysfs: .* is refused: .*`+because+`.*\n$`, string(out))
	}

	const vendor, gibibytes4 = "b/sys/bus/pci/devices/0000:01:00.0/vendor", 4 << 10
	file := tar.Header{Name: vendor, Size: 6}
	sound, zeros := archive(t, file), zipped(t, make([]byte, 1<<20))
	damaged := slices.Clone(sound)
	damaged[len(damaged)-8] ^= 1
	var fat []tar.Header
	for i := range 600 {
		fat = append(fat, tar.Header{Name: fmt.Sprint("b/sys/class/", i), Size: 64 << 10})
	}
	folders := zipped(t, bytes.Repeat(entries(t, tar.Header{Name: "b/", Typeflag: tar.TypeDir}), 2000))
	for name, c := range map[string]struct {
		content []byte
		because string
	}{
		"empty":               {nil, "cut short"},
		"half":                {sound[:len(sound)/2], "cut short"},
		"without a checksum":  {sound[:len(sound)-4], "cut short"},
		"cut between entries": {zipped(t, entries(t, file)), "cut short"},
		"damaged":             {damaged, "damaged: gzip: invalid checksum"},
		"text":                {[]byte("what devinfo printed"), "not a .tar.gz"},
		"no sysfs":            {archive(t, tar.Header{Name: "notes"}), "0 folders named sys"},
		"a bomb in a file":    {zipped(t, entries(t, tar.Header{Name: "b/log", Size: 4 << 30})), "limit of 256 MiB"},
		"a bomb at the end":   {slices.Concat(sound, bytes.Repeat(zeros, gibibytes4)), "limit of 256 MiB"},
		"endless entries":     {bytes.Repeat(folders, 1000), "limit of 100000"},
		"many long files":     {archive(t, fat...), "limit of 32 MiB"},
		"a long attribute":    {archive(t, tar.Header{Name: vendor, Size: 1 << 20}), "limit of 64 KiB"},
		"a deep name":         {archive(t, tar.Header{Name: strings.Repeat("a/", 100) + "b"}), "64 folders deep"},
		"a pipe":              {archive(t, tar.Header{Name: vendor, Typeflag: tar.TypeFifo}), "is a pipe"},
		"a hard link":         {archive(t, tar.Header{Name: vendor, Linkname: "../x", Typeflag: tar.TypeLink}), "hard link"},
		"a name with ..":      {archive(t, file, tar.Header{Name: "b/../../x"}), "leads out"},
		"an absolute name":    {archive(t, file, tar.Header{Name: "/x"}), "leads out"},
		"an absolute link":    {archive(t, linkTo(vendor, "/dev/zero")), "leads out of the tree, to /dev/zero"},
		"a link with ..":      {archive(t, linkTo(vendor, strings.Repeat("../", 9)+"x")), "leads out"},
		"a link out of sys":   {archive(t, tar.Header{Name: "b/x"}, linkTo(vendor, "../../../../../x")), "leads out"},
		"a file under a link": {archive(t, linkTo("b/sys", "x"), file), "lies under a link"},
		"a name twice":        {archive(t, file, linkTo(vendor, "x")), "twice"},
		"a loop":              {archive(t, linkTo("b/sys/bus", "class"), linkTo("b/sys/class", "bus")), "loop of links"},
	} {
		t.Run("bundle/"+name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "bundle")
			require.NoError(t, os.WriteFile(path, c.content, 0o600))
			refused(t, path, c.because)
		})
	}
	t.Run("bundle/endless", func(t *testing.T) {
		pipe, huge := filepath.Join(t.TempDir(), "pipe"), filepath.Join(t.TempDir(), "huge")
		require.NoError(t, errors.Join(unix.Mkfifo(pipe, 0o600), os.WriteFile(huge, nil, 0o600), os.Truncate(huge, 4<<30)))
		refused(t, pipe, "is a pipe")
		refused(t, "/dev/zero", "is a pipe, socket or device")
		refused(t, huge, "limit of 64 MiB")
	})

	const gpu = "devices/pci0000:00/0000:01:00.0/"
	for name, c := range map[string]struct {
		spoil   func(tree *sysfs.Tree, attribute string) error
		because string
	}{
		"a pipe":         {func(_ *sysfs.Tree, at string) error { return unix.Mkfifo(at, 0o600) }, "local_cpulist is a pipe"},
		"/dev/zero":      {func(_ *sysfs.Tree, at string) error { return os.Symlink("/dev/zero", at) }, "leads out of the tree, to /dev/zero"},
		"a link with ..": {func(_ *sysfs.Tree, at string) error { return os.Symlink("../../../../x", at) }, "leads out"},
		"a loop":         {func(_ *sysfs.Tree, at string) error { return os.Symlink("local_cpulist", at) }, "loop of links"},
		"a huge file": {func(_ *sysfs.Tree, at string) error {
			return errors.Join(os.WriteFile(at, nil, 0o600), os.Truncate(at, 4<<30))
		}, "limit of 64 KiB"},
		"a link to its parent": {func(tree *sysfs.Tree, _ string) error {
			return os.Symlink("..", tree.Root+"/bus/pci/devices/0000:02:00.0")
		}, "a folder that holds it"},
		"its own parent": {func(tree *sysfs.Tree, _ string) error {
			tree.Device("pci0000:00/0000:02:00.0/0000:03:00.0/0000:02:00.0", "10de:2330:0302", 0, "")
			return nil
		}, "0000:02:00.0 is its own parent"},
		"one long file, often": {func(tree *sysfs.Tree, _ string) (err error) {
			tree.Write(gpu+"local_cpulist", strings.Repeat("0,", 32_000))
			for i := range 300 {
				err = errors.Join(err, os.Symlink("0000:01:00.0", fmt.Sprintf("%s/bus/pci/devices/%04x:01:00.0", tree.Root, i+1)))
			}
			return err
		}, "too large: .* 16 MiB"},
		"too many cards": {func(tree *sysfs.Tree, _ string) (err error) {
			for i := range 256 {
				err = errors.Join(err, os.Symlink("0000:01:00.0", fmt.Sprintf("%s/bus/pci/devices/%04x:01:00.0", tree.Root, i+1)))
			}
			return err
		}, "257 accelerators .* limits are 256"},
	} {
		t.Run("tree/"+name, func(t *testing.T) {
			tree := &sysfs.Tree{Root: t.TempDir()}
			tree.Device("pci0000:00/0000:01:00.0", "10de:2330:0302", 0, "nvidia")
			require.NoError(t, c.spoil(tree, filepath.Join(tree.Root, gpu, "local_cpulist")))
			require.NoError(t, tree.Err())
			refused(t, tree.Root, c.because)
		})
	}
}
