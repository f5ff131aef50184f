package sys

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	hugePage = 2 << 20
	// hugeFrom is beyond what a TLB covers in small pages.
	hugeFrom = 16 << 20
)

// Reserve returns addresses that nothing is mapped at. A large range is aligned for huge pages too.
func Reserve(size, alignment int) (unsafe.Pointer, error) {
	if size >= hugeFrom {
		alignment = max(alignment, hugePage)
	}
	slack := max(alignment-os.Getpagesize(), 0)
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(size+slack), unix.PROT_NONE, ReserveFlags)
	if err != nil {
		return nil, Error("mmap", err)
	}
	lead := RoundUp(int(uintptr(start)), max(alignment, 1)) - int(uintptr(start))
	// An empty trim fails harmlessly, and any other failure leaves only addresses behind.
	_ = unix.MunmapPtr(start, uintptr(lead))
	_ = unix.MunmapPtr(unsafe.Add(start, lead+size), uintptr(slack-lead))
	return unsafe.Add(start, lead), nil
}

// ReserveFlags map addresses with no memory behind them.
const ReserveFlags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE

// commitHugePages backs an empty memfd with huge pages until the kernel refuses one, which
// speeds up scattered copies by a quarter. Shared memory usually gets none without asking.
func commitHugePages(fd, size int) {
	size = size / hugePage * hugePage
	start, err := Reserve(size, hugePage)
	if err != nil {
		return
	}
	defer unix.MunmapPtr(start, uintptr(size)) //nolint:errcheck // the range is ours
	_, err = unix.MmapPtr(fd, 0, start, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
	for offset := 0; offset < size && err == nil; offset += hugePage {
		// The kernel wants one small page to begin from, and has only that to copy.
		err = Retry(func() error { return unix.Fallocate(fd, 0, int64(offset), 1) })
		if err == nil {
			err = unix.Madvise(unsafe.Slice((*byte)(unsafe.Add(start, offset)), hugePage), unix.MADV_COLLAPSE)
		}
	}
}
