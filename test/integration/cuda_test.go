//go:build integration

package integration

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const repository = "../.."

// runProgram returns the output and exit status of a program that gets these variables too.
func runProgram(t *testing.T, env []string, program string, args ...string) (string, int) {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		require.NoError(t, err)
	}
	return string(output), cmd.ProcessState.ExitCode()
}

func mustRun(t *testing.T, env []string, program string, args ...string) string {
	output, status := runProgram(t, env, program, args...)
	require.Zero(t, status, output)
	return output
}

func installed(t *testing.T, variable, file string) string {
	prefix := os.Getenv(variable)
	require.NotEmpty(t, prefix, "%s is not set; run make integration", variable)
	return filepath.Join(prefix, file)
}

func buildWithBothTags(t *testing.T, command string) string {
	program := filepath.Join(t.TempDir(), command)
	mustRun(t, nil, "go", "build", "-tags", "cuda,maca", "-o", program, repository+"/cmd/"+command)
	return program
}

// devinfoOutput returns what devinfo prints, with its wrapped lines joined.
func devinfoOutput(t *testing.T, devinfo string, env ...string) string {
	return strings.Join(strings.Fields(mustRun(t, env, devinfo)), " ")
}

func TestDevinfoExplainsTheRealStubDriver(t *testing.T) {
	devinfo := buildWithBothTags(t, "devinfo")
	for _, toolkit := range []string{"CUDA_12_PREFIX", "CUDA_13_PREFIX"} {
		stub, folder := installed(t, toolkit, "targets/x86_64-linux/lib/stubs/libcuda.so"), t.TempDir()
		require.NoError(t, os.Symlink(stub, filepath.Join(folder, "libcuda.so.1")))
		for _, setting := range []string{"HALYARD_CUDA_LIBRARY=" + stub, "LD_LIBRARY_PATH=" + folder} {
			output := devinfoOutput(t, devinfo, setting)
			assert.Regexp(t, `backend cuda .*is the toolkit's stub.*CUDA_ERROR_STUB_LIBRARY.*install the driver`, output, setting)
			assert.Contains(t, output, "host:0", setting)
		}
	}
}

func TestEveryPTXFileAssembles(t *testing.T) {
	ptxas, cubin := installed(t, "PTXAS_PREFIX", "bin/ptxas"), filepath.Join(t.TempDir(), "cubin")
	var sources []string
	require.NoError(t, filepath.WalkDir(repository, func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".ptx" {
			sources = append(sources, path)
		}
		return err
	}))
	require.NotEmpty(t, sources)
	for _, source := range sources {
		for _, architecture := range []string{"sm_90", "sm_100"} { // Hopper and Blackwell
			mustRun(t, nil, ptxas, "--warning-as-error", "--gpu-name", architecture, "--output-file", cubin, source)
		}
	}
}

// noDriver keeps a machine's own GPUs, if it has any, out of a test.
var noDriver = []string{"LD_LIBRARY_PATH=", "CUDA_VISIBLE_DEVICES=", "MACA_VISIBLE_DEVICES="}

func TestABinaryWithBothTagsUsesTheHostWithoutADriver(t *testing.T) {
	devinfo, halyard := buildWithBothTags(t, "devinfo"), buildWithBothTags(t, "halyard")
	for _, binding := range []string{"LD_BIND_NOW=", "LD_BIND_NOW=1"} {
		env := append([]string{binding}, noDriver...)
		output := devinfoOutput(t, devinfo, env...)
		assert.Regexp(t, `backend cuda .*(libcuda.so.1 was not found|CUDA_VISIBLE_DEVICES)`, output, binding)
		assert.Regexp(t, `backend maca .*(libmcruntime.so was not found|MACA_VISIBLE_DEVICES)`, output, binding)

		output = mustRun(t, env, halyard, "bench", "all_reduce", "--np", "2", "-b", "4K", "-e", "4K", "-n", "2", "--json")
		assert.Regexp(t, `"backend": *"host"`, output, binding)
	}
}

// standInSDK returns a MACA_PATH with the simulator's headers, edited by those pairs of old and new text.
func standInSDK(t *testing.T, edits ...string) string {
	sdk := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(sdk, "include"), os.DirFS(repository+"/sim/include")))
	header := filepath.Join(sdk, "include/mcr/mc_runtime_api.h")
	text, err := os.ReadFile(header)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(header, []byte(strings.NewReplacer(edits...).Replace(string(text))), 0o644))
	return sdk
}

// shimCheckout has what make maca-shim needs, so that no stand-in shim lands in the real bin.
func shimCheckout(t *testing.T) string {
	checkout := t.TempDir()
	for _, name := range []string{"Makefile", "device", "internal"} {
		path, err := filepath.Abs(filepath.Join(repository, name))
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(checkout, name)))
	}
	return checkout
}

func TestTheMACAShim(t *testing.T) {
	const shim = "bin/libhalyard_maca.so"
	t.Run("builds as C++", func(t *testing.T) {
		checkout := shimCheckout(t)
		output := mustRun(t, nil, "make", "-C", checkout, "maca-shim", "MACA_PATH="+standInSDK(t))
		assert.Regexp(t, `-x c\+\+ .*-DWITH_STREAM_VALUES -DWITH_MULTICAST -DWITH_MCCL`, output)
		assert.Regexp(t, `(?m) halyard_maca_team_bytes$`, mustRun(t, nil, "nm", "-D", filepath.Join(checkout, shim)), "it is exported, and not mangled")
	})
	t.Run("refuses a header that differs from what we declare", func(t *testing.T) {
		checkout, sdk := shimCheckout(t), standInSDK(t, "mcErrorNotReady = 600", "mcErrorNotReady = 601")
		output, status := runProgram(t, nil, "make", "-C", checkout, "maca-shim", "MACA_PATH="+sdk)
		assert.NotZero(t, status)
		assert.Contains(t, output, "HY_NOT_READY differs from mcErrorNotReady")
		assert.NoFileExists(t, filepath.Join(checkout, shim))
	})
	t.Run("is part of make build only where there is an SDK", func(t *testing.T) {
		plan := func(sdk string) string {
			return mustRun(t, nil, "make", "-C", shimCheckout(t), "--dry-run", "build", "MACA_PATH="+sdk)
		}
		assert.Contains(t, plan(standInSDK(t)), shim)
		assert.NotContains(t, plan(t.TempDir()), shim)
	})
}

// runKit returns the one report of a kit that has no Go, compiler or make to call on.
func runKit(t *testing.T, kit string, env ...string) (report string, status int) {
	tools, out := t.TempDir(), t.TempDir()
	for _, name := range []string{"sh", "cat", "date", "dirname", "env", "grep", "mkdir", "sed", "sort", "tee", "timeout", "uname"} {
		path, err := exec.LookPath(name)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(tools, name)))
	}
	output, status := runProgram(t, append(env, "PATH="+tools, "OUT="+out), filepath.Join(kit, "run.sh"))
	reports, err := os.ReadDir(out)
	require.NoError(t, err)
	require.Len(t, reports, 1, output)
	text, err := os.ReadFile(filepath.Join(out, reports[0].Name()))
	require.NoError(t, err)
	return string(text), status
}

func TestTheHardwareKit(t *testing.T) {
	parent := t.TempDir()
	kit := filepath.Join(parent, "hardware-kit")
	mustRun(t, nil, "make", "-C", repository, "sim", "hardware-kit", "KIT_PARENT="+parent)
	simulators, err := filepath.Abs(repository + "/build/sim")
	require.NoError(t, err)
	simulated := "LD_LIBRARY_PATH=" + simulators

	for devices, multicast := range map[string]string{"8": "pass", "1": "skip"} {
		t.Run("passes on the simulators with "+devices, func(t *testing.T) {
			report, status := runKit(t, kit, simulated, "HALYARD_SIM_DEVICES="+devices)
			require.Zero(t, status, report)
			for _, backend := range []string{"cuda", "maca"} {
				for _, step := range []string{"devinfo check", "devbench copy", "devbench overhead"} {
					assert.Contains(t, report, "PASS "+step+" --backend "+backend)
				}
			}
			assert.Regexp(t, `(?s)\n== devinfo topo\n.*\nGPU0 +X .*\nPASS devinfo topo\n`, report)
			assert.Equal(t, 4, strings.Count(report, "SIMULATED"), "every benchmark is marked")
			assert.Regexp(t, `(?m)^pass +kernel/flat-sum`, report)
			assert.Equal(t, 2, strings.Count(report, "\npass  ccl/window "), "each backend's collectives are tested")
			assert.Regexp(t, `(?m)^`+multicast+` +multicast/write`, report)
		})
	}
	oneGPU := append([]string{"HALYARD_SIM_DEVICES=1", "LD_LIBRARY_PATH=" + linkSimulators(t, t.TempDir(), "libcuda.so.1")}, noEnvironment...)
	t.Run("finds NCCL in a Python environment", func(t *testing.T) {
		python := t.TempDir()
		linkSimulators(t, filepath.Join(python, "lib/python3.12/site-packages/nvidia/nccl/lib"), "libnccl.so.2")
		report, status := runKit(t, kit, slices.Concat(oneGPU, []string{"VIRTUAL_ENV=" + python})...)
		require.Zero(t, status, report)
		assert.Regexp(t, `(?m)^pass +ccl/all_reduce`, report)
		assert.Regexp(t, `(?m)^collectives: nccl .*/nvidia/nccl/lib/libnccl.so.2; ranks: 1$`, report)
		assert.NotContains(t, report, "SKIP collectives")
		assert.Regexp(t, `(?s)== summary.*\nSKIP pytorch: there is no python3`, report)
	})
	python := installed(t, "PYTORCH_PREFIX", "bin/python")
	t.Run("says so where there is no NCCL, and no GPU for PyTorch", func(t *testing.T) {
		report, status := runKit(t, kit, slices.Concat(oneGPU, []string{"PYTHON=" + python})...)
		require.Zero(t, status, report)
		assert.Regexp(t, `(?s)== summary.*\nSKIP collectives: nccl cannot be used`, report)
		assert.Regexp(t, `(?s)== summary.*\nSKIP pytorch: PyTorch \S+ sees no GPU\n`, report)
	})
	t.Run("checks PyTorch with CPU ranks", func(t *testing.T) {
		script := filepath.Join(kit, "python/check_pytorch.py")
		output := mustRun(t, nil, python, script, "--cpu")
		assert.Equal(t, 3, strings.Count(output, "pass training"), output)
		output, status := runProgram(t, nil, python, "-S", script)
		assert.Equal(t, 77, status)
		assert.Contains(t, output, "has no PyTorch")
	})
	t.Run("fails without a GPU", func(t *testing.T) {
		report, status := runKit(t, kit, noDriver...)
		assert.Equal(t, 1, status)
		assert.Contains(t, report, "FAIL no GPU was found")
	})
	t.Run("carries sources from which the shim builds", func(t *testing.T) {
		mustRun(t, nil, "make", "-C", filepath.Join(kit, "src/device/maca/shim"), "INCLUDE="+standInSDK(t)+"/include", "OUT="+t.TempDir())
	})
	t.Run("goes on after a failing step", func(t *testing.T) {
		require.NoError(t, os.WriteFile(filepath.Join(kit, "bin/devbench"), []byte("#!/bin/sh\nexit 3\n"), 0o755))
		report, status := runKit(t, kit, simulated, "HALYARD_SIM_DEVICES=1", "MACA_VISIBLE_DEVICES=")
		assert.Equal(t, 1, status)
		assert.Regexp(t, `(?s)== summary.*FAIL devbench copy --backend cuda: exit status 3.*PASS devinfo check`, report)
	})
	t.Run("is refused above its limit", func(t *testing.T) {
		output, status := runProgram(t, nil, "make", "-C", repository, "hardware-kit", "KIT_PARENT="+parent, "KIT_LIMIT_MIB=1")
		assert.NotZero(t, status)
		assert.Contains(t, output, "must stay under 1 MiB")
	})
}
