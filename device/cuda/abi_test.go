//go:build integration && cgo && gpu

package cuda

import (
	"debug/elf"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
	"github.com/halyard/halyard/internal/testutil"
)

const bindingFolder = "../../internal/binding/gpu"

// toolkit is a release of NVIDIA's header and stub, under the prefix that a variable names.
type toolkit struct {
	variable string
	version  int
}

// The last has every name that we use.
var toolkits = []toolkit{{"CUDA_12_PREFIX", 12040}, {"CUDA_13_PREFIX", 13020}}

// since gives the first of the toolkits that has a name, if that is not the oldest.
var since = map[string]int{
	"cuMemcpyBatchAsync":                                    13020,
	"cuMemcpyBatchAsync_v2":                                 13020,
	"CUmemcpyAttributes":                                    13020,
	"CU_MEMCPY_SRC_ACCESS_ORDER_STREAM":                     13020,
	"CU_DEVICE_ATTRIBUTE_HOST_ALLOC_DMA_BUF_SUPPORTED":      13020,
	"CU_DEVICE_ATTRIBUTE_HOST_NUMA_MULTINODE_IPC_SUPPORTED": 13020,
	"CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER":                 13020,
	"CUDA_ERROR_CONTAINED":                                  13020,
	"CUDA_ERROR_TENSOR_MEMORY_LEAK":                         13020,
}

var identifier = regexp.MustCompile(`\w+`)

func (k toolkit) path(t *testing.T, file string) string {
	prefix := os.Getenv(k.variable)
	require.NotEmpty(t, prefix, "%s is not set; run make integration", k.variable)
	return filepath.Join(prefix, "targets", "x86_64-linux", file)
}

// predates reports whether the code uses a name that is newer than the toolkit.
func (k toolkit) predates(code string) bool {
	return slices.ContainsFunc(identifier.FindAllString(code, -1), func(name string) bool { return since[name] > k.version })
}

func (k toolkit) refuted(t *testing.T, claims []string) []string {
	return testutil.Refuted(t, "testdata/abi.hpp", claims, k.path(t, "include"))
}

func eachToolkit(t *testing.T, test func(*testing.T, toolkit)) {
	for _, k := range toolkits {
		t.Run(fmt.Sprint(k.version), func(t *testing.T) { test(t, k) })
	}
}

func TestABIMatchesTheRealHeaders(t *testing.T) {
	claims := slices.Concat(callClaims(allSymbols()), codeClaims(codes), vendorClaims(t, constants()), enumClaims(t), literalClaims(t), layoutClaims)
	require.False(t, slices.ContainsFunc(claims, toolkits[len(toolkits)-1].predates), "a claim is checked against no header")
	eachToolkit(t, func(t *testing.T, k toolkit) {
		known := slices.DeleteFunc(slices.Clone(claims), k.predates)
		assert.Empty(t, k.refuted(t, append(known, equal(k.version, "CUDA_VERSION"))))
		t.Logf("%d of %d claims apply", len(known), len(claims))

		header := identifier.FindAllString(readFile(t, k.path(t, "include/cuda.h")), -1)
		for name := range since {
			assert.Equal(t, !k.predates(name), slices.Contains(header, name), "whether the header has %s", name)
		}
	})
}

func TestABICheckRefutesMistakes(t *testing.T) {
	mistakes := slices.Concat(
		callClaims([]symbol{
			{Slot: "alloc", Name: "cuMemAlloc"},                                  // the 32-bit ABI
			{Slot: "memory_info", Name: "cuMemGetInfo"},                          // out-parameters of 32 bits
			{Slot: "export_range_offset", Name: "cuMemGetHandleForAddressRange"}, // an argument more
			{Slot: "fill_int", Name: "cuMemsetD8Async"},                          // a wider value
			{Slot: "open_ipc_128", Name: "cuIpcOpenMemHandle_v2"},                // a larger struct by value
			{Slot: "elapsed", Name: "cuModuleGetFunction"},                       // a float for a handle
			{Slot: "destroy_event", Name: "cuCtxGetCurrent"},                     // a number for an out-parameter
		}),
		codeClaims(map[int]gpu.Code{601: {Name: "CUDA_ERROR_NOT_READY"}}),
		[]string{
			equal("HY_EVENT_NO_TIMING", "CU_EVENT_BLOCKING_SYNC"),
			"SAME_STRUCT(hy_location, CUmemAccessDesc)",
			"SAME_FIELD(hy_allocation, rdma, CUmemAllocationProp, allocFlags.compressionType)",
		})
	eachToolkit(t, func(t *testing.T, k toolkit) { assert.Equal(t, mistakes, k.refuted(t, mistakes)) })
}

func TestABISymbolsAreInTheRealStubs(t *testing.T) {
	eachToolkit(t, func(t *testing.T, k toolkit) {
		stub, err := elf.Open(k.path(t, "lib/stubs/libcuda.so"))
		require.NoError(t, err)
		defer func() { assert.NoError(t, stub.Close()) }()
		exports, err := stub.DynamicSymbols()
		require.NoError(t, err)
		for _, symbol := range allSymbols() {
			exported := slices.ContainsFunc(exports, func(s elf.Symbol) bool { return s.Name == symbol.Name && s.Section != elf.SHN_UNDEF })
			assert.Equal(t, !k.predates(symbol.Name), exported, "whether the stub has %s", symbol.Name)
			assert.True(t, exported || symbol.Serves != gpu.Required, "%s is required", symbol.Name)
		}
	})
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func equal[Ours int | string](ours Ours, theirs string) string {
	return fmt.Sprintf("long(%v) == long(%s)", ours, theirs)
}

type symbol struct {
	Slot, Name string
	Serves     driver.Capability
}

func allSymbols() (all []symbol) {
	for capability, names := range symbols {
		for slot, name := range names {
			all = append(all, symbol{slot, name, capability})
		}
	}
	return all
}

func callClaims(symbols []symbol) (claims []string) {
	for _, symbol := range symbols {
		claims = append(claims, fmt.Sprintf("SAME_CALL(%s, %s)", symbol.Slot, symbol.Name))
	}
	return claims
}

func codeClaims(codes map[int]gpu.Code) (claims []string) {
	for number, code := range codes {
		claims = append(claims, equal(number, code.Name))
	}
	return claims
}

func vendorClaims(t *testing.T, c gpu.Constants) []string {
	const attribute = "CU_DEVICE_ATTRIBUTE_"
	claims := []string{
		equal(c.RDMAAttribute, attribute+"GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED"),
		equal(c.PinnedDMABufAttribute, attribute+"HOST_ALLOC_DMA_BUF_SUPPORTED"),
		equal(c.HostPointerAttribute, attribute+"CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM"),
		equal(c.HostNodeAttribute, attribute+"HOST_NUMA_ID"),
		equal(c.HostFabricAttribute, attribute+"HOST_NUMA_MULTINODE_IPC_SUPPORTED"),
		equal(c.PinnedFlags, "CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP"),
		equal(c.ManagedFlags, "CU_MEM_ATTACH_GLOBAL"),
		equal(c.IPCFlags, "CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS"),
		equal(c.WaitFlags, "CU_STREAM_WAIT_VALUE_GEQ"),
		equal(c.RemoteWrites.OrderingAttribute, attribute+"GPU_DIRECT_RDMA_WRITES_ORDERING"),
		equal(c.RemoteWrites.Ordered, "CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER"),
		equal(c.RemoteWrites.FlushAttribute, attribute+"CAN_FLUSH_REMOTE_WRITES"),
		equal(c.RemoteWrites.FlushFlag, "CU_STREAM_WAIT_VALUE_FLUSH"),
		equal(c.WriteFlags, "CU_STREAM_WRITE_VALUE_DEFAULT"),
		equal(c.MulticastGranularityOption, "CU_MULTICAST_GRANULARITY_MINIMUM"),
		equal(c.Team.Bytes, "sizeof(CUmulticastObjectProp)"),
		fmt.Sprintf("FIELD_AT(%d, uint32_t, CUmulticastObjectProp, numDevices)", c.Team.DevicesAt),
		fmt.Sprintf("FIELD_AT(%d, uint64_t, CUmulticastObjectProp, size)", c.Team.SizeAt),
		equal(c.Team.HandleTypesAt, "offsetof(CUmulticastObjectProp, handleTypes)"),
	}
	names := map[driver.Capability][]string{
		driver.CapManagedMemory: {"MANAGED_MEMORY", "CONCURRENT_MANAGED_ACCESS"},
		driver.CapHostRegister:  {"HOST_REGISTER_SUPPORTED"},
		driver.CapVMM:           {"VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED", "HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED"},
		driver.CapStreamValues:  {"CAN_USE_64_BIT_STREAM_MEM_OPS"},
		driver.CapDMABuf:        {"DMA_BUF_SUPPORTED"},
		driver.CapFabric:        {"HANDLE_TYPE_FABRIC_SUPPORTED"},
		driver.CapMulticast:     {"MULTICAST_SUPPORTED"},
	}
	for capability, numbers := range c.Attributes {
		require.Len(t, names[capability], len(numbers), "names for the attributes of %s", capability)
		for i, number := range numbers {
			claims = append(claims, equal(number, attribute+names[capability][i]))
		}
	}
	return claims
}

// macaOnly stands for NVIDIA's name of a number that CUDA is never given and never returns.
const macaOnly = ""

// named pairs each of our numbers with NVIDIA's name for it, and requires that none is left over.
func named(t *testing.T, ours, theirs map[string]string) (claims []string) {
	require.ElementsMatch(t, slices.Collect(maps.Keys(ours)), slices.Collect(maps.Keys(theirs)))
	for key, value := range ours {
		if theirs[key] != macaOnly {
			claims = append(claims, equal(value, theirs[key])+" /* "+key+" */")
		}
	}
	return claims
}

func enumClaims(t *testing.T) []string {
	enumerators := map[string]string{}
	for _, match := range regexp.MustCompile(`(HY_\w+) =`).FindAllStringSubmatch(readFile(t, bindingFolder+"/api.h"), -1) {
		enumerators[match[1]] = match[1]
	}
	return named(t, enumerators, map[string]string{
		"HY_NOT_READY":                "CUDA_ERROR_NOT_READY",
		"HY_PEER_ALREADY_ENABLED":     "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED",
		"HY_NOT_SUPPORTED":            "CUDA_ERROR_NOT_SUPPORTED",
		"HY_STREAM_NON_BLOCKING":      "CU_STREAM_NON_BLOCKING",
		"HY_EVENT_NO_TIMING":          "CU_EVENT_DISABLE_TIMING",
		"HY_REGISTER_PORTABLE_MAPPED": "CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP",
		"HY_ALLOCATION_PINNED":        "CU_MEM_ALLOCATION_TYPE_PINNED",
		"HY_LOCATION_DEVICE":          "CU_MEM_LOCATION_TYPE_DEVICE",
		"HY_HANDLE_DESCRIPTOR":        "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR",
		"HY_HANDLE_FABRIC":            "CU_MEM_HANDLE_TYPE_FABRIC",
		"HY_LOCATION_HOST_NUMA":       "CU_MEM_LOCATION_TYPE_HOST_NUMA",
		"HY_NOT_PERMITTED":            "CUDA_ERROR_NOT_PERMITTED",
		"HY_RANGE_DMA_BUF":            "CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD",
		"HY_ACCESS_READ_WRITE":        "CU_MEM_ACCESS_FLAGS_PROT_READWRITE",
		"HY_GRANULARITY_MINIMUM":      "CU_MEM_ALLOC_GRANULARITY_MINIMUM",
		"HY_SOURCE_IN_STREAM_ORDER":   "CU_MEMCPY_SRC_ACCESS_ORDER_STREAM",
		"HY_CAPTURE_RELAXED":          "CU_STREAM_CAPTURE_MODE_RELAXED",
		"HY_NOT_CAPTURING":            "CU_STREAM_CAPTURE_STATUS_NONE",
		"HY_CAPTURING":                "CU_STREAM_CAPTURE_STATUS_ACTIVE",
		"HY_CAPTURE_INVALIDATED":      "CU_STREAM_CAPTURE_STATUS_INVALIDATED",
		"HY_CAPTURE_IMPLICIT":         "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
		"HY_NO_DESTRUCTOR_SYNC":       "CU_USER_OBJECT_NO_DESTRUCTOR_SYNC",
		"HY_MOVE_REFERENCES":          "CU_GRAPH_USER_OBJECT_MOVE",
		"HY_HOST_TO_DEVICE":           macaOnly,
		"HY_DEVICE_TO_HOST":           macaOnly,
		"HY_DEVICE_TO_DEVICE":         macaOnly,
	})
}

// literalClaims covers the numbers that the binding's Go code spells out.
func literalClaims(t *testing.T) []string {
	const reserved = "0" // the header has no name for these flags, and says that they must be zero
	return named(t, bindingLiterals(t), map[string]string{
		"stubLibrary":          "CUDA_ERROR_STUB_LIBRARY",
		"noDevice":             "CUDA_ERROR_NO_DEVICE",
		"invalidDevice":        "CUDA_ERROR_INVALID_DEVICE",
		"invalidValue":         "CUDA_ERROR_INVALID_VALUE",
		"invalidDevicePointer": macaOnly,
		"create_event":         "CU_EVENT_DEFAULT",
		"wait_event":           "CU_EVENT_WAIT_DEFAULT",
		"init":                 reserved,
		"enable_peer_context":  reserved,
		"host_device_pointer":  reserved,
		"export_range":         reserved,
		"create_physical":      reserved,
		"export_physical":      reserved,
		"reserve":              reserved,
		"map":                  reserved,
		"bind_multicast":       reserved,
		"instantiate":          "0", // none of the options
	})
}

// bindingLiterals returns the binding's constants that are plain numbers, by name,
// and the literal flags that it passes to CUDA, by slot.
func bindingLiterals(t *testing.T) map[string]string {
	flagged := map[string]bool{}
	api := readFile(t, bindingFolder+"/api.h")
	for _, symbol := range allSymbols() {
		flagged["hy_"+symbol.Slot] = regexp.MustCompile(`X\(` + symbol.Slot + `, \([^)]* flags\)`).MatchString(api)
	}
	literals := map[string]string{}
	note := func(key string, value ast.Expr) {
		if literal, ok := value.(*ast.BasicLit); ok && literal.Kind == token.INT {
			require.Contains(t, []string{"", literal.Value}, literals[key], "%s has two values", key)
			literals[key] = literal.Value
		}
	}
	paths, err := filepath.Glob(bindingFolder + "/*.go")
	require.NoError(t, err)
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.ValueSpec:
				for i, value := range node.Values {
					note(node.Names[i].Name, value)
				}
			case *ast.CallExpr:
				if callee, ok := node.Fun.(*ast.SelectorExpr); ok && flagged[callee.Sel.Name] {
					note(strings.TrimPrefix(callee.Sel.Name, "hy_"), node.Args[len(node.Args)-1])
				}
			}
		}
	}
	return literals
}

var layoutClaims = []string{
	"SAME_STRUCT(hy_uuid, CUuuid)",
	"SAME_STRUCT(hy_fabric_handle, CUmemFabricHandle)",
	"SAME_STRUCT(hy_ipc_64, CUipcMemHandle)",
	"sizeof(hy_ipc_128) >= sizeof(CUipcMemHandle)", // the room that export_ipc is given

	"SAME_STRUCT(hy_location, CUmemLocation)",
	"SAME_FIELD(hy_location, type, CUmemLocation, type)",
	"SAME_FIELD(hy_location, id, CUmemLocation, id)",

	"SAME_STRUCT(hy_access, CUmemAccessDesc)",
	"SAME_FIELD(hy_access, location, CUmemAccessDesc, location)",
	"SAME_FIELD(hy_access, flags, CUmemAccessDesc, flags)",

	"SAME_STRUCT(hy_allocation, CUmemAllocationProp)",
	"SAME_FIELD(hy_allocation, type, CUmemAllocationProp, type)",
	"SAME_FIELD(hy_allocation, handle_types, CUmemAllocationProp, requestedHandleTypes)",
	"SAME_FIELD(hy_allocation, location, CUmemAllocationProp, location)",
	"SAME_FIELD(hy_allocation, win32, CUmemAllocationProp, win32HandleMetaData)",
	"SAME_FIELD(hy_allocation, compression, CUmemAllocationProp, allocFlags.compressionType)",
	"SAME_FIELD(hy_allocation, rdma, CUmemAllocationProp, allocFlags.gpuDirectRDMACapable)",

	"SAME_STRUCT(hy_copy_attributes, CUmemcpyAttributes)",
	"SAME_FIELD(hy_copy_attributes, source_order, CUmemcpyAttributes, srcAccessOrder)",
	"SAME_FIELD(hy_copy_attributes, source_hint, CUmemcpyAttributes, srcLocHint)",
	"SAME_FIELD(hy_copy_attributes, target_hint, CUmemcpyAttributes, dstLocHint)",
	"SAME_FIELD(hy_copy_attributes, flags, CUmemcpyAttributes, flags)",
}
