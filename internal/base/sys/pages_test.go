package sys

import (
	"bytes"
	"os"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// mapLargeMemory checks what all new memory must be, and returns its KiB in huge pages.
func mapLargeMemory(t *testing.T) (hugeKiB int) {
	t.Helper()
	size := hugeFrom + os.Getpagesize()
	file, err := NewMemory(size)
	require.NoError(t, err)
	defer CloseFiles(file)
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(int(file.Fd()), &stat))
	assert.EqualValues(t, size, stat.Size)
	assert.GreaterOrEqual(t, int(stat.Blocks)*512, size, "committed")

	start, err := Reserve(size, 0)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.MunmapPtr(start, uintptr(size))) }()
	_, err = unix.MmapPtr(int(file.Fd()), 0, start, uintptr(size), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED)
	require.NoError(t, err)
	assert.Equal(t, size, bytes.Count(unsafe.Slice((*byte)(start), size), []byte{0}))
	rollup, _ := os.ReadFile("/proc/self/smaps_rollup") // without it, none are counted
	hugeKiB, _ = field(string(rollup), "ShmemPmdMapped:")
	return hugeKiB
}

func TestLargeMemoryHasHugePages(t *testing.T) {
	policy, err := os.ReadFile("/sys/kernel/mm/transparent_hugepage/shmem_enabled")
	if err != nil || bytes.Contains(policy, []byte("[deny]")) {
		t.Skip("this kernel gives shared memory no huge pages")
	}
	probe, err := unix.Mmap(-1, 0, 2*hugePage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	require.NoError(t, err)
	refusal := unix.Madvise(probe, unix.MADV_COLLAPSE)
	require.NoError(t, unix.Munmap(probe))
	if refusal != nil {
		t.Skipf("this kernel makes no huge page of 2 MiB on request: %v", refusal)
	}
	assert.Positive(t, mapLargeMemory(t))
}

func TestLargeMemoryDoesWithoutHugePages(t *testing.T) {
	if unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) == nil { // else the kernel has none to turn off
		defer func() { assert.NoError(t, unix.Prctl(unix.PR_SET_THP_DISABLE, 0, 0, 0, 0)) }()
	}
	assert.Zero(t, mapLargeMemory(t))
}
