//go:build integration

package integration

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/conformance"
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
	mustRun(t, nil, "go", "build", "-tags", "gpu", "-o", program, repository+"/cmd/"+command)
	return program
}

// devinfoOutput returns what devinfo --all prints, with its wrapped lines joined.
func devinfoOutput(t *testing.T, devinfo string, env ...string) string {
	return strings.Join(strings.Fields(mustRun(t, env, devinfo, "--all")), " ")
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
		assert.Regexp(t, `-x c\+\+ .*-DWITH_STREAM_VALUES -DWITH_GRAPHS -DWITH_MULTICAST -DWITH_MCCL`, output)
		assert.Regexp(t, `(?m) halyard_maca_team_bytes$`, mustRun(t, nil, "nm", "-D", filepath.Join(checkout, shim)), "it is exported, and not mangled")
	})
	t.Run("refuses a header that differs from what we declare", func(t *testing.T) {
		checkout, sdk := shimCheckout(t), standInSDK(t, "mcErrorNotReady = 600", "mcErrorNotReady = 601")
		output, status := runProgram(t, nil, "make", "-C", checkout, "maca-shim", "MACA_PATH="+sdk)
		assert.NotZero(t, status)
		assert.Contains(t, output, "600 differs from mcErrorNotReady")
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
	for _, name := range []string{"sh", "cat", "date", "dirname", "env", "grep", "mkdir", "mktemp", "paste", "rm", "sed", "sort", "tee", "timeout", "uname"} {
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

// otherThan returns a pattern for every text that is none of the names, nor the start of one.
func otherThan(names []string) string {
	next := map[string]string{}
	for _, name := range names {
		for i := range name {
			next[name[:i]] += `\x{` + strconv.FormatInt(int64(name[i]), 16) + `}`
		}
		next[name] += `\n`
	}
	var ways []string
	for start, letters := range next {
		ways = append(ways, "^"+regexp.QuoteMeta(start)+"[^"+letters+"]")
	}
	return strings.Join(ways, "|")
}

func TestTheHardwareKit(t *testing.T) {
	parent := t.TempDir()
	kit := filepath.Join(parent, "hardware-kit")
	mustRun(t, nil, "make", "-C", repository, "sim", "hardware-kit", "KIT_PARENT="+parent)
	simulators, err := filepath.Abs(repository + "/build/sim")
	require.NoError(t, err)
	simulated := "LD_LIBRARY_PATH=" + simulators
	for _, others := range []string{"ROCR_VISIBLE_DEVICES", "MUSA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"} {
		t.Setenv(others, "99")
	}
	replace := func(program, script string) {
		require.NoError(t, os.WriteFile(filepath.Join(kit, "bin", program), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	}

	t.Run("knows every case", func(t *testing.T) {
		names := strings.Fields(mustRun(t, nil, "cat", filepath.Join(kit, "cases")))
		assert.ErrorContains(t, conformance.Options{Pattern: otherThan(names)}.Validate(), "no case matches")
		assert.NoError(t, conformance.Options{Pattern: otherThan(names[1:])}.Validate(), "a missing name is noticed")
	})
	for devices, multicast := range map[string]string{"8": "pass", "1": "skip"} {
		t.Run("passes on the simulators with "+devices, func(t *testing.T) {
			report, status := runKit(t, kit, simulated, "HALYARD_SIM_DEVICES="+devices)
			require.Zero(t, status, report)
			for _, backend := range []string{"cuda", "maca"} {
				for _, step := range []string{"devinfo check", "devbench copy", "devbench overhead", "devbench collective"} {
					assert.Contains(t, report, "PASS "+step+" --backend "+backend)
				}
			}
			assert.Regexp(t, `(?s)\n== devinfo topo\n.*\nGPU0 +X .*\nPASS devinfo topo\n`, report)
			assert.Equal(t, 6, strings.Count(report, "SIMULATED"), "every benchmark is marked")
			assert.Regexp(t, `(?m)^pass +kernel/flat-sum`, report)
			assert.Equal(t, 2, strings.Count(report, "\npass  ccl/window "), "each backend's collectives are tested")
			assert.Regexp(t, `(?m)^`+multicast+` +multicast/write`, report)
			assert.Regexp(t, `(?s)== summary.*\nPASS devprobe\nANSWERS \d+ as on the simulator`, report)
			assert.NotRegexp(t, `GPU-[0-9a-f]{8}`, report)
		})
	}
	// The slow steps have been seen to work.
	require.NoError(t, os.Rename(filepath.Join(kit, "bin/devbench"), filepath.Join(kit, "bin/devbench.real")))
	replace("devbench", `[ "$1" != collective ] || exec "$0.real" "$@"`)
	replace("devprobe", "")
	oneGPU := append([]string{"HALYARD_SIM_DEVICES=1", "CASES=^ccl/(library|all_reduce)", "LD_LIBRARY_PATH=" + linkSimulators(t, t.TempDir(), "libcuda.so.1")}, noEnvironment...)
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
		assert.Regexp(t, `(?s)== summary.*\nSKIP devbench collective --backend cuda: .*libnccl.so.2 was not found`, report)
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
		replace("devbench", "exit 3")
		report, status := runKit(t, kit, simulated, "HALYARD_SIM_DEVICES=1", "MACA_VISIBLE_DEVICES=", "CASES=^copy/fill")
		assert.Equal(t, 1, status)
		assert.Regexp(t, `(?s)== summary.*FAIL devbench copy --backend cuda: exit status 3.*PASS devinfo check`, report)
	})
	t.Run("goes on with the cases after one that was cut short, and lists those that were not run", func(t *testing.T) {
		replace("devbench", "")
		replace("devinfo", `case "$*" in
			--all) echo 'cuda:0  a card' ;;
			*event/query*) echo 'pass  event/query  0.01s'; exit 124 ;;
			*event/wait*) echo 'pass  event/wait  0.01s'; exit 124 ;;
			check*) exit 124 ;;
		esac`)
		report, status := runKit(t, kit, "CASES=^event/")
		assert.Equal(t, 1, status)
		assert.Contains(t, report, "\nPASS devinfo check --backend cuda: 2 passed, 0 failed, 0 skipped\nNOT RUN devinfo check --backend cuda: event/timing event/sleep\n")
	})
	t.Run("names the cases that failed", func(t *testing.T) {
		replace("devinfo", `case "$*" in --all) echo 'cuda:0  a card' ;; check*) echo 'fail  event/query  30.00s  rank 0 hung'; exit 1 ;; esac`)
		report, status := runKit(t, kit, "CASES=^event/query")
		assert.Equal(t, 1, status)
		assert.Regexp(t, `(?s)== summary.*\nFAIL devinfo check --backend cuda: 0 passed, 1 failed, 0 skipped: event/query\n`, report)
	})
	t.Run("unsets the connections, and keeps private things out", func(t *testing.T) {
		replace("devinfo", `echo "[$CUDA_DEVICE_MAX_CONNECTIONS] $HOME/lib $(uname -n) 192.0.2.7:80 2001:db8::7 5c01:a0:00.0 GPU-9ce7327d-c813-5ea9-f43f-8ad5206bb601"`)
		report, _ := runKit(t, kit, "CUDA_DEVICE_MAX_CONNECTIONS=1", "HOME=/users/a.b", "NCCL_COMM_ID=secret", "HALYARD_JOB_TOKEN=secret")
		assert.Contains(t, report, "CUDA_DEVICE_MAX_CONNECTIONS is unset for this run; it was 1.")
		assert.Contains(t, report, "\n[] ~/lib HOSTNAME ADDRESS:80 ADDRESS 5c01:a0:00.0 GPU-9ce7...\n")
		assert.Contains(t, report, "NCCL_COMM_ID")
		assert.NotContains(t, report, "secret")
	})
	t.Run("is refused above its limit", func(t *testing.T) {
		output, status := runProgram(t, nil, "make", "-C", repository, "hardware-kit", "KIT_PARENT="+parent, "KIT_LIMIT_MIB=1")
		assert.NotZero(t, status)
		assert.Contains(t, output, "must stay under 1 MiB")
	})
}
