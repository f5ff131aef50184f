//go:build cgo && gpu && integration

package vendors

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/nccl"
	"github.com/halyard/halyard/device/borrowed"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/hip"
	"github.com/halyard/halyard/internal/binding/gpu"
	"github.com/halyard/halyard/internal/binding/gpuccl"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/abi"
)

const (
	cudaInclude = "targets/x86_64-linux/include"
	hipInclude  = "lib/python3.13/site-packages/triton/backends/amd/include"
)

func installed(t *testing.T, variable, file string) string {
	prefix := os.Getenv(variable)
	require.NotEmpty(t, prefix, "%s is not set; run make integration", variable)
	return filepath.Join(prefix, file)
}

func TestTheTablesMatchTheRealHeaders(t *testing.T) {
	withRuntime := func(variable string) []string {
		return []string{installed(t, variable, "include"), installed(t, "CUDA_RUNTIME_PREFIX", cudaInclude)}
	}
	cuda13, hip7 := []string{installed(t, "CUDA_13_PREFIX", cudaInclude)}, []string{installed(t, "HIP_7_1_PREFIX", hipInclude)}
	for name, c := range map[string]struct {
		table   any
		folders []string
		newer   string // matches the claims that use a name of a later release
	}{
		"CUDA 13.2": {cuda.Driver(), cuda13, ""},
		"CUDA 12.4": {cuda.Driver(), []string{installed(t, "CUDA_12_PREFIX", cudaInclude)}, "(?i)memcpy|DMA_BUF|MULTINODE|NEWER_DRIVER|CONTAINED|TENSOR"},
		"NCCL 2.32": {nccl.Driver(), withRuntime("NCCL_2_32_PREFIX"), ""},
		"NCCL 2.27": {nccl.Driver(), withRuntime("NCCL_2_27_PREFIX"), "(?i)alltoall|ncclGather|ncclScatter|revoke|timeout"},
		"NCCL 2.26": {nccl.Driver(), withRuntime("NCCL_2_26_PREFIX"), "(?i)alltoall|ncclGather|ncclScatter|revoke|timeout|shrink|win"},
		"HIP 7.1":   {hip.Driver(), hip7, ""},
		"HIP 6.2":   {hip.Driver(), []string{installed(t, "HIP_6_2_PREFIX", hipInclude), "/usr/include"}, "DmaBuf"},

		"what is borrowed from CUDA": {borrowed.Driver(borrowed.CoreX), cuda13, ""},
		"what is borrowed from HIP":  {borrowed.Driver(borrowed.DCU), hip7, "ECCUncorrectable|SymbolNotFound"},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := abi.Check(t.Context(), c.table.(driver.Binder).ABI(), c.folders...)
			require.NoError(t, err)
			assert.Empty(t, report.Wrong)
			assert.Greater(t, report.Confirmed, 50)
			if c.newer != "" {
				assert.NotEmpty(t, report.Absent)
				report.Absent = slices.DeleteFunc(report.Absent, regexp.MustCompile(c.newer).MatchString)
			}
			assert.Empty(t, report.Absent)
		})
	}
}

func TestTheCheckRefutesEveryKindOfMistake(t *testing.T) {
	call := func(slot, function string) string {
		return fmt.Sprintf("SAME_FUNCTION(decltype(hy_api::%s), %s)", slot, function)
	}
	mistakes := []string{
		call("alloc", "cuMemAlloc"),                         // the 32-bit ABI
		call("memory_info", "cuMemGetInfo"),                 // out-parameters of 32 bits
		call("wait_value_masked", "cuStreamWaitValue64_v2"), // an argument more
		call("fill_int", "cuMemsetD8Async"),                 // a wider value
		call("open_ipc_128", "cuIpcOpenMemHandle_v2"),       // a larger struct by value
		call("elapsed", "cuModuleGetFunction"),              // a float for a handle
		call("destroy_event", "cuCtxGetCurrent"),            // a number for an out-parameter
		"long(CUDA_ERROR_NOT_READY) == long(601)",
		"SAME_STRUCT(hy_location, CUmemAccessDesc)",
		"SAME_FIELD(hy_allocation, rdma, CUmemAllocationProp, allocFlags.compressionType)",
	}
	declared := cuda.Driver().(driver.Binder).ABI()
	declared.Claims = []driver.Claim{{Expression: "CU_NOTHING == 1", Optional: true}, {Expression: "CU_NOTHING == 1"}}
	for _, mistake := range mistakes {
		declared.Claims = append(declared.Claims, driver.Claim{Expression: mistake, Optional: true})
	}
	report, err := abi.Check(t.Context(), declared, installed(t, "CUDA_13_PREFIX", cudaInclude))
	require.NoError(t, err)
	assert.Equal(t, []string{"CU_NOTHING == 1"}, report.Absent)
	assert.Contains(t, report.Wrong[0], "'CU_NOTHING' was not declared")
	assert.Equal(t, mistakes, report.Wrong[1:])
}

func TestTheCheckTakesNoHeaderFromElsewhere(t *testing.T) {
	t.Setenv("CPLUS_INCLUDE_PATH", installed(t, "HIP_7_1_PREFIX", hipInclude))
	_, err := abi.Check(t.Context(), hip.Driver().(driver.Binder).ABI(), t.TempDir())
	require.ErrorContains(t, err, "there is no hip/hip_runtime_api.h in")
}

func TestAWrongNumberInTheHIPTableFailsMakeABI(t *testing.T) {
	args := []string{"-s", "abi", "VENDOR=hip", "TAGS=gpu", "INCLUDE=" + installed(t, "HIP_7_1_PREFIX", hipInclude)}
	require.NoError(t, command(t, nil, "make", args...).Run())

	folder, table := t.TempDir(), testutil.Must(filepath.Abs("../../device/hip/table.go"))(t)
	planted := strings.Replace(string(testutil.Must(os.ReadFile(table))(t)), "10013", "10012", 1)
	require.NoError(t, os.WriteFile(folder+"/table.go", []byte(planted), 0o644))
	require.NoError(t, os.WriteFile(folder+"/overlay", fmt.Appendf(nil, `{"Replace": {%q: %q}}`, table, folder+"/table.go"), 0o644))
	output, err := command(t, []string{"GOFLAGS=" + os.Getenv("GOFLAGS") + " -overlay=" + folder + "/overlay"}, "make", args...).Output()
	require.Error(t, err)
	assert.Contains(t, string(output), "WRONG  long(hipDeviceAttributeCanUseStreamWaitValue) == long(10012)")
}

// Moore Threads' SDK cannot be had, so NVIDIA's header stands in under its names.
func TestTheMUSAShimIsBuiltOnlyFromHeadersThatAgree(t *testing.T) {
	devinfo := build(t, "devinfo")
	header := string(testutil.Must(os.ReadFile(installed(t, "CUDA_13_PREFIX", cudaInclude+"/cuda.h")))(t))
	header = regexp.MustCompile(`\bcu([A-Z])`).ReplaceAllString(strings.NewReplacer("CUDA", "MUSA", "CU", "MU").Replace(header), "mu$1")
	shim := func(header string) (path string, err error) {
		folder := t.TempDir()
		require.NoError(t, os.WriteFile(folder+"/musa.h", []byte(header), 0o644))
		return folder + "/libhalyard_musa.so", command(t, nil, devinfo, "abi", "--backend", "musa", "--include", folder, "--shim", folder).Run()
	}
	path, err := shim(header)
	require.NoError(t, err)
	assert.Contains(t, check(t, devinfo, "musa", []string{"HALYARD_MUSA_SHIM=" + path}, "--run", "^vmm/"), "vmm/flat-map")
	for _, other := range []string{"int more; void *win32HandleMetaData", "void *renamed"} {
		path, err = shim(strings.ReplaceAll(header, "void *win32HandleMetaData", other))
		require.Error(t, err)
		assert.NoFileExists(t, path)
	}
}

func exportsOf(t *testing.T, path string) func(name string) bool {
	symbols := testutil.Must(testutil.Made(elf.Open(path))(t).DynamicSymbols())(t)
	return func(name string) bool {
		return slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == name && s.Section != elf.SHN_UNDEF })
	}
}

func TestCUDAsSymbolsAreInTheRealStubs(t *testing.T) {
	for variable, lacks := range map[string][]string{"CUDA_12_PREFIX": {"cuMemcpyBatchAsync_v2", "cuMemcpyBatchAsync"}, "CUDA_13_PREFIX": nil} {
		exports := exportsOf(t, installed(t, variable, "targets/x86_64-linux/lib/stubs/libcuda.so"))
		for _, call := range gpu.VendorOf(cuda.Driver()).Calls {
			for _, symbol := range call.Symbols {
				assert.Equal(t, !slices.Contains(lacks, symbol.Name), exports(symbol.Name), symbol.Name)
			}
		}
	}
}

func TestNCCLsSymbolsAppearInTheRequiredVersions(t *testing.T) {
	for variable, version := range map[string]int{"NCCL_2_26_PREFIX": 22602, "NCCL_2_27_PREFIX": 22703, "NCCL_2_32_PREFIX": 23203} {
		exports := exportsOf(t, installed(t, variable, "lib/libnccl.so.2"))
		for _, requirement := range gpuccl.VendorOf(nccl.Driver()).Requirements {
			for _, names := range requirement.Symbols {
				assert.Equal(t, requirement.Since <= version, slices.ContainsFunc(names, exports), "%s in %d", names, version)
			}
		}
	}
}

func TestRealROCmResolvesEverySymbolAndSaysWhyThereIsNoDevice(t *testing.T) {
	if _, err := os.Stat("/dev/kfd"); err == nil {
		t.Skip("this machine has AMD's kernel driver")
	}
	if !testutil.Apart(t, append(only(), "ROCM_PATH="+installed(t, "ROCM_6_3_PREFIX", ""))...) {
		return
	}
	_, err := hip.Driver().Devices()
	require.ErrorContains(t, err, "finds no device, and there is no /dev/kfd")
	require.ErrorContains(t, err, "hipErrorNoDevice")
	library, _, err := gpu.Runtime(hip.Driver())
	require.NoError(t, err)
	for _, call := range gpu.VendorOf(hip.Driver()).Calls {
		assert.True(t, slices.ContainsFunc(call.Symbols, func(s gpu.Symbol) bool { return library.Symbol(s.Name) != 0 }), call.Symbols)
	}
}

func TestROCm5IsRefusedAsTooOld(t *testing.T) {
	folders := testutil.Must(filepath.Glob(installed(t, "ROCM_5_2_PREFIX", "lib/*-linux-gnu")))(t)
	found := surveyOf(t, only(), "LD_LIBRARY_PATH="+strings.Join(folders, ":"))
	assert.Contains(t, found.Backends["hip"].Reason, "libamdhip64.so.5 is version 5.2; update it to 6.0 or later")
	assert.Equal(t, "host", found.Chosen, "it finds no card")
}
