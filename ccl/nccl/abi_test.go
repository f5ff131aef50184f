//go:build integration && cgo && gpu

package nccl

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/binding/gpuccl"
	"github.com/halyard/halyard/internal/testutil"
)

// release is a real NCCL, under the prefix that a variable names.
type release struct {
	variable string
	version  int
}

// The last has every name that we use.
var releases = []release{{"NCCL_2_26_PREFIX", 22602}, {"NCCL_2_27_PREFIX", 22703}, {"NCCL_2_32_PREFIX", 23203}}

func installed(t *testing.T, variable, file string) string {
	prefix := os.Getenv(variable)
	require.NotEmpty(t, prefix, "%s is not set; run make integration", variable)
	return filepath.Join(prefix, file)
}

func (r release) refuted(t *testing.T, claims []string) []string {
	return testutil.Refuted(t, "testdata/abi.hpp", claims,
		installed(t, r.variable, "include"), installed(t, "CUDA_RUNTIME_PREFIX", "targets/x86_64-linux/include"))
}

func eachRelease(t *testing.T, test func(*testing.T, release)) {
	for _, r := range releases {
		t.Run(fmt.Sprint(r.version), func(t *testing.T) { test(t, r) })
	}
}

func equal[Ours int | string](ours Ours, theirs string) string {
	return fmt.Sprintf("long(%v) == long(%s)", ours, theirs)
}

func (r release) claims() []string {
	claims := []string{
		equal(r.version, "NCCL_VERSION_CODE"),
		equal(2708, "NCCL_VERSION(2, 7, 8)"),
		"SAME_STRUCT(hy_ccl_id, ncclUniqueId)",
		"SAME_FIELD(hy_ccl_config, size, ncclConfig_t, size)",
		"SAME_FIELD(hy_ccl_config, magic, ncclConfig_t, magic)",
		"SAME_FIELD(hy_ccl_config, version, ncclConfig_t, version)",
		"SAME_FIELD(hy_ccl_config, blocking, ncclConfig_t, blocking)",
		"SAME_FIELD(hy_ccl_config, unset, ncclConfig_t, cgaClusterSize)",
		equal("INT_MIN", "initial.cgaClusterSize"),
		equal("HY_CCL_CONFIG_MAGIC", "initial.magic"),
		equal("HY_CCL_DRIVER_ERROR", "ncclUnhandledCudaError"),
		equal("HY_CCL_INVALID_ARGUMENT", "ncclInvalidArgument"),
		equal("HY_CCL_REMOTE_ERROR", "ncclRemoteError"),
		equal("HY_CCL_IN_PROGRESS", "ncclInProgress"),
		equal("HY_CCL_SCALAR_ON_HOST", "ncclScalarHostImmediate"),
		equal(computeMajorAttribute, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR"),
	}
	for feature, requirement := range requirements {
		if requirement.Since > r.version {
			continue
		}
		for slot, name := range requirement.Symbols {
			claims = append(claims, fmt.Sprintf("SAME_CALL(%s, %s)", slot, name))
		}
		switch feature {
		case gpuccl.Revoke:
			claims = append(claims, equal("HY_CCL_REVOKE_DEFAULT", "NCCL_REVOKE_DEFAULT"))
		case gpuccl.Shrink:
			claims = append(claims, equal("HY_CCL_SHRINK_ABORT", "NCCL_SHRINK_ABORT"))
		case driver.CapWindowRegister:
			claims = append(claims, equal(constants().SymmetricWindow, "NCCL_WIN_COLL_SYMMETRIC"), equal(0, "NCCL_WIN_DEFAULT"))
		}
	}
	known := results
	if r.version < 23003 {
		known = known[:slices.Index(known, "ncclTimeout")]
	}
	for code, name := range append(slices.Clone(known), "ncclNumResults") {
		claims = append(claims, equal(code, name))
	}
	for dataType, name := range map[driver.DataType]string{
		driver.Int8: "ncclInt8", driver.Uint8: "ncclUint8", driver.Int32: "ncclInt32", driver.Uint32: "ncclUint32",
		driver.Int64: "ncclInt64", driver.Uint64: "ncclUint64", driver.Float16: "ncclFloat16", driver.Float32: "ncclFloat32",
		driver.Float64: "ncclFloat64", driver.BFloat16: "ncclBfloat16", driver.Float8E4M3: "ncclFloat8e4m3", driver.Float8E5M2: "ncclFloat8e5m2",
	} {
		claims = append(claims, equal(int(dataType), name))
	}
	for op, name := range map[driver.Op]string{
		driver.Sum: "ncclSum", driver.Prod: "ncclProd", driver.Max: "ncclMax", driver.Min: "ncclMin", driver.Avg: "ncclAvg",
	} {
		claims = append(claims, equal(int(op), name))
	}
	return claims
}

func TestABIMatchesTheRealHeaders(t *testing.T) {
	for feature, requirement := range requirements {
		require.LessOrEqual(t, requirement.Since, releases[len(releases)-1].version, "%s is checked against no header", feature)
	}
	eachRelease(t, func(t *testing.T, r release) {
		assert.Empty(t, r.refuted(t, r.claims()))
		t.Logf("%d claims", len(r.claims()))
	})
}

func TestABICheckRefutesMistakes(t *testing.T) {
	mistakes := []string{
		"SAME_CALL(all_gather, ncclAllReduce)",     // an argument less
		"SAME_CALL(send, ncclAllGather)",           // a number for a pointer
		"SAME_CALL(version, ncclGetUniqueId)",      // a smaller output
		"SAME_CALL(last_error, ncclCommAbort)",     // text for a code
		"SAME_CALL(mem_alloc, ncclCommDeregister)", // an output for a handle
		"SAME_FIELD(hy_ccl_config, blocking, ncclConfig_t, version)",
		equal("HY_CCL_IN_PROGRESS", "ncclRemoteError"),
	}
	eachRelease(t, func(t *testing.T, r release) { assert.Equal(t, mistakes, r.refuted(t, mistakes)) })
}

func TestABISymbolsAppearInTheRequiredVersions(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		file, err := elf.Open(installed(t, r.variable, "lib/libnccl.so.2"))
		exports, err := testutil.Made(file, err)(t).DynamicSymbols()
		require.NoError(t, err)
		for _, requirement := range requirements {
			for _, name := range requirement.Symbols {
				exported := slices.ContainsFunc(exports, func(s elf.Symbol) bool { return s.Name == name && s.Section != elf.SHN_UNDEF })
				assert.Equal(t, requirement.Since <= r.version, exported, "whether the library has %s", name)
			}
		}
	})
}
