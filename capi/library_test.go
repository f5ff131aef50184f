//go:build cgo

package capi

import (
	"cmp"
	"context"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/cli/halyard"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

// asCommand makes the test binary the halyard command, which saves building that.
const asCommand = "HALYARD_TEST_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		halyard.Main()
		return
	}
	testutil.Main(m, nil)
}

// cFlags hold the header to C99.
var cFlags = []string{"-std=c99", "-Wall", "-Wextra", "-Werror", "-g"}

// acrossProcesses are the cases of testdata that have an owner in a second process.
var acrossProcesses = []string{"notifications", "threads", "release_in_flight", "remove_in_flight", "deregister_in_flight", "destroy_in_flight", "restart"}

// run returns the output of a command that must succeed.
func run(t *testing.T, env []string, words ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env = slices.Concat(os.Environ(), []string{"HALYARD_BACKEND=", "HALYARD_TRANSPORT=", "HALYARD_LISTEN="}, env)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// compile builds the C files that match a pattern against the library under prefix.
func compile(t *testing.T, prefix, pattern string, flags ...string) string {
	// Listing the folder also makes go test run again when a file in it changes.
	sources, err := filepath.Glob(pattern)
	require.NoError(t, err)
	program, lib := filepath.Join(t.TempDir(), "program"), filepath.Join(prefix, "lib")
	run(t, nil, slices.Concat([]string{"gcc", "-o", program, "-I" + filepath.Join(prefix, "include")}, cFlags, sources,
		[]string{"-L" + lib, "-Wl,-rpath," + lib, "-lhalyard"}, flags)...)
	return program
}

func compileCases(t *testing.T, prefix string) string {
	return compile(t, prefix, "testdata/*.c", "-D_GNU_SOURCE", "-pthread", "-ldl")
}

func runCases(t *testing.T, program []string, env []string, route string, cases ...string) {
	if route != "" {
		t.Run("moves", func(t *testing.T) { assert.Contains(t, run(t, env, append(slices.Clip(program), "moves")...), route) })
	}
	for _, name := range cases {
		t.Run(name, func(t *testing.T) { assert.Empty(t, run(t, env, append(slices.Clip(program), name)...)) })
	}
}

func TestTheLibrary(t *testing.T) {
	require.NoError(t, sim.Install())
	_, err := os.ReadDir(".") // go test then notes the Makefile and what it reads
	require.NoError(t, err)
	prefix := t.TempDir()
	run(t, nil, "make", "OUT="+prefix)
	program := []string{compileCases(t, prefix)}

	t.Run("exports exactly its header", func(t *testing.T) { checkExports(t, prefix) })
	t.Run("the example of transfers", func(t *testing.T) {
		assert.Contains(t, run(t, nil, compile(t, prefix, "../examples/c/kv.c", "-pedantic")), "64 pages arrived intact")
	})
	t.Run("the example of an all-reduce", func(t *testing.T) {
		example, launcher := compile(t, prefix, "../examples/c/allreduce.c", "-pedantic"), testutil.Must(os.Executable())(t)
		for backend, library := range map[string]string{"host": "host", "cuda": "nccl"} {
			assert.Contains(t, run(t, []string{asCommand + "=1", "HALYARD_BACKEND=" + backend}, launcher, "run", "-n", "3", example), "rank 2 of 3 on "+library+": the sum is 6")
		}
	})
	t.Run("ranks", func(t *testing.T) { testRanks(t, prefix) })
	t.Run("with a backend of another module", func(t *testing.T) {
		main, err := filepath.Abs("../examples/acme/cmd/libhalyard")
		require.NoError(t, err)
		ported := t.TempDir()
		run(t, []string{"GOWORK="}, "make", "MAIN="+main, "OUT="+ported)
		checkExports(t, ported)
		assert.Equal(t, "from acme:1\n", run(t, nil, compile(t, ported, "testdata/acme/*.c")))

		output, err := exec.CommandContext(t.Context(), compile(t, prefix, "testdata/acme/*.c")).CombinedOutput()
		assert.Error(t, err, "the plain library has no such backend")
		assert.Regexp(t, "^halyard_region_register.*acme", string(output))
	})
	t.Run("with no GPU", func(t *testing.T) {
		runCases(t, program, []string{"CUDA_VISIBLE_DEVICES=", "MACA_VISIBLE_DEVICES="}, "",
			"bad_handles", "bad_arguments", "beyond_32_bits", "many_engines", "forks", "out_of_descriptors", "late_variables",
			"first_structs", "bad_engine_calls", "peer_events", "engine_interrupts")
	})
	for _, other := range []string{"maca", "cann"} {
		t.Run("with cuda and "+other, func(t *testing.T) {
			runCases(t, program, append(sim.Env("cuda", other), "HALYARD_BACKEND="+other), "", "unnamed_backend")
		})
	}
	for _, setup := range []transferSetup{
		{"", "auto", "shm, "},
		{"", "tcp", "tcp, sockets"},
		{"cuda", "auto", "shm, ipc"},
		{"cuda", "tcp", "tcp, sockets"},
		{"maca", "auto", "shm, ipc"},
	} {
		setup.run(t, program)
	}
}

// simulator returns the variables that lead to a backend's simulators. The host's name is "".
func simulator(backend string) []string {
	if backend == "" {
		return nil
	}
	return sim.Env(backend)
}

type transferSetup struct{ backend, transport, route string }

func (s transferSetup) run(t *testing.T, program []string) {
	t.Run(cmp.Or(s.backend, "host")+" memory on "+s.transport, func(t *testing.T) {
		t.Parallel()
		cases := slices.Concat(acrossProcesses, []string{"dials", "grants", "messages", "stream_order"})
		if s.transport == "auto" {
			cases = append(cases, "shareable_region")
		}
		if s.backend != "" && s.transport == "auto" {
			cases = slices.Concat(cases, []string{"suspended_holder", "many_engines", "bad_device_memory"})
		}
		runCases(t, program, append(simulator(s.backend), "HALYARD_BACKEND="+s.backend, "HALYARD_TRANSPORT="+s.transport), s.route, cases...)
	})
}

func checkExports(t *testing.T, prefix string) {
	library := testutil.Made(elf.Open(filepath.Join(prefix, "lib", "libhalyard.so")))(t)
	soname, err := library.DynString(elf.DT_SONAME)
	require.NoError(t, err)
	assert.Equal(t, []string{"libhalyard.so.1"}, soname)
	for _, segment := range library.Progs {
		if segment.Type == elf.PT_TLS {
			assert.LessOrEqual(t, segment.Memsz, uint64(32), "dlopen fails when the static room for thread-locals runs out")
		}
	}

	header, err := os.ReadFile("halyard.h")
	require.NoError(t, err)
	var declared, exported []string
	for _, match := range regexp.MustCompile(`(?m)^\w[^(\n]*\b(halyard_\w+)\(`).FindAllStringSubmatch(string(header), -1) {
		declared = append(declared, match[1])
	}
	symbols, err := library.DynamicSymbols()
	require.NoError(t, err)
	for _, symbol := range symbols {
		if symbol.Section != elf.SHN_UNDEF && symbol.Section != elf.SHN_ABS {
			exported = append(exported, symbol.Name)
		}
	}
	assert.Contains(t, declared, "halyard_notification_take")
	assert.ElementsMatch(t, declared, exported)
}
