package sys

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
)

// A peer that could shrink the file would kill us with SIGBUS.
const sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW

// commitStep bounds the work that one signal can undo: an interrupted fallocate starts over.
const commitStep = 4 << 20

// NewMemory returns size bytes of zeroed memory that other processes can map. Its
// pages are committed and its size is sealed, so touching a mapping cannot fault.
// It has no name in any file system and does not count against /dev/shm.
func NewMemory(size int) (*os.File, error) {
	if err := CheckRoom(size); err != nil {
		return nil, err
	}
	return newMemory(size, true)
}

// NewSparseMemory is [NewMemory] whose pages are taken only when they are first touched, as those of the heap are.
func NewSparseMemory(size int) (*os.File, error) { return newMemory(size, false) }

func newMemory(size int, committed bool) (*os.File, error) {
	fd, err := unix.MemfdCreate("halyard", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, Error("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "memfd:halyard")
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		return nil, errors.Join(Error("ftruncate", err), file.Close())
	}
	if committed && size >= hugeFrom {
		commitHugePages(fd, size)
	}
	for offset := 0; committed && offset < size; offset += commitStep {
		err := Retry(func() error { return unix.Fallocate(fd, 0, int64(offset), int64(min(commitStep, size-offset))) })
		if err != nil {
			return nil, errors.Join(Error("fallocate", err), file.Close())
		}
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, sizeSeals|unix.F_SEAL_SEAL); err != nil {
		return nil, errors.Join(Error("sealing a memfd", err), file.Close())
	}
	return file, nil
}

// MemorySize returns the size of a file made by NewMemory, and refuses any file
// whose size could change.
func MemorySize(file *os.File) (int, error) {
	var stat unix.Stat_t
	err := WithFD(file, func(fd int) error {
		if seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil || seals&sizeSeals != sizeSeals {
			return errs.New(errs.ErrInvalidArgument, "the descriptor is not sealed shared memory")
		}
		return Error("fstat", unix.Fstat(fd, &stat))
	})
	return int(stat.Size), err
}

// MapMemory maps a file made by NewMemory, which must hold at least size bytes.
func MapMemory(file *os.File, size int) (mapped []byte, err error) {
	have, err := MemorySize(file)
	if err != nil {
		return nil, err
	}
	if have < size {
		return nil, errs.New(errs.ErrInvalidArgument, "the shared memory has %d bytes, not %d", have, size)
	}
	err = WithFD(file, func(fd int) (err error) {
		mapped, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		return Error("mmap", err)
	})
	return mapped, err
}

// RoundUp returns the least multiple of unit that is at least n.
func RoundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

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
