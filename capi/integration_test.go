//go:build cgo && integration

package capi

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

func TestTheInstalledLibrary(t *testing.T) {
	prefix := t.TempDir()
	run(t, nil, "make", "-C", "..", "install", "PREFIX="+prefix)
	lib := filepath.Join(prefix, "lib")

	t.Run("comes with the programs", func(t *testing.T) {
		assert.Contains(t, run(t, nil, filepath.Join(prefix, "bin", "devinfo")), "host")
		assert.FileExists(t, filepath.Join(prefix, "bin", "halyard"))
	})
	t.Run("is found by pkg-config", func(t *testing.T) {
		env := []string{"PKG_CONFIG_PATH=" + filepath.Join(lib, "pkgconfig"), "LD_LIBRARY_PATH=" + lib}
		script := `cc -o "$0" ../examples/c/kv.c $(pkg-config --cflags --libs halyard) && "$0"`
		assert.Contains(t, run(t, env, "sh", "-c", script, filepath.Join(t.TempDir(), "kv")), "64 pages arrived intact")
	})
	t.Run("has a header for C++", func(t *testing.T) {
		run(t, nil, "g++", "-std=c++11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-x", "c++", filepath.Join(prefix, "include", "halyard.h"))
	})
	t.Run("serves Python", func(t *testing.T) {
		assert.Equal(t, "8388608 bytes arrived intact\n", run(t, []string{"LD_LIBRARY_PATH=" + lib}, "python3", "../examples/c/read.py"))
	})
	t.Run("between two network namespaces", func(t *testing.T) { betweenNamespaces(t, compileCases(t, prefix), prefix) })
	t.Run("on the other vendors", func(t *testing.T) {
		require.NoError(t, sim.Install())
		ranks, transfers := compileRanks(t, prefix), []string{compileCases(t, prefix)}
		except := func(names ...string) []rankCase {
			return slices.DeleteFunc(slices.Clone(onAnyGPU), func(c rankCase) bool { return slices.Contains(names, c.name) })
		}
		for _, setup := range []rankSetup{
			{"hip", "", "rccl", onAnyGPU},
			{"musa", "", "musaccl", except("windows")},
			{"cann", "", "hccl", except("windows")},
		} {
			setup.run(t, ranks)
			transferSetup{setup.backend, "auto", "shm, ipc"}.run(t, transfers)
		}
	})
}

// betweenNamespaces runs the same program as make test does. Only its variables differ.
func betweenNamespaces(t *testing.T, cases, folder string) {
	machines := testutil.Machines(t, 2)
	here, there := machines[0], machines[1]
	program := append(slices.Clip(here.Enter), cases)
	// The owner is started from inside the first one's user namespace.
	ownerWith := func(variables string) string {
		return "OWNER_WRAPPER=" + strings.Join(there.Enter[:4], " ") + " env " + variables
	}

	t.Run("over a network", func(t *testing.T) {
		runCases(t, program, []string{"HALYARD_LISTEN=" + here.Host, ownerWith("HALYARD_LISTEN=" + there.Host)}, "tcp, sockets", acrossProcesses...)
	})
	t.Run("with an advertised address", func(t *testing.T) {
		runCases(t, program, []string{ownerWith("HALYARD_LISTEN=:7000 HALYARD_ADVERTISE=" + there.Host)}, "tcp, sockets", "restart")
	})
	t.Run("through a shared folder", func(t *testing.T) {
		runCases(t, program, []string{"HALYARD_SOCKET_DIR=" + folder, ownerWith("")}, "shm, ", "restart")
	})
	t.Run("with no variable, says which to set", func(t *testing.T) {
		cmd := exec.CommandContext(t.Context(), program[0], append(program[1:], "moves")...)
		cmd.Env = append(cmd.Environ(), ownerWith(""))
		output, err := cmd.CombinedOutput()
		assert.Error(t, err)
		assert.Contains(t, string(output), "HALYARD_LISTEN")
	})
}
