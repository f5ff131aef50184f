package host

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/sys"
)

const readWrite = unix.PROT_READ | unix.PROT_WRITE

func pointer(address driver.Address) unsafe.Pointer { return unsafe.Add(nil, address) }

func bytesAt(p unsafe.Pointer, size int) []byte { return unsafe.Slice((*byte)(p), size) }

func (c *cpu) Alloc(kind driver.MemoryKind, size int) (driver.Pointer, error) {
	size = sys.RoundUp(size, os.Getpagesize())
	if err := sys.CheckRoom(size); err != nil {
		return driver.Pointer{}, err
	}
	p, err := unix.MmapPtr(-1, 0, nil, uintptr(size), readWrite, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return driver.Pointer{}, sys.Error("mmap", err)
	}
	address := driver.Address(uintptr(p))
	// Only a memfd can become a DMA-buf. It costs a descriptor, so only where one can be made.
	if c.dmabuf.Supported && kind != driver.ManagedMemory {
		if err := c.backWithMemfd(address, size); err != nil {
			return driver.Pointer{}, errors.Join(err, c.Unreserve(address, size))
		}
	}
	if kind == driver.PinnedMemory {
		lock(bytesAt(p, size))
	}
	return driver.Pointer{Host: p, Device: address}, nil
}

func (c *cpu) backWithMemfd(address driver.Address, size int) error {
	m, err := newMemory(size)
	if err != nil {
		return err
	}
	defer m.unref()
	return c.mapMemory(address, size, m, readWrite)
}

func (c *cpu) Free(_ driver.MemoryKind, p driver.Pointer, size int) error {
	return c.dropMapping(p.Device, func() error { return c.Unreserve(p.Device, size) })
}

// lock keeps pages out of swap as far as the memlock limit allows. The CPU needs no
// lock to reach them, so hitting the limit is no failure.
func lock(pages []byte) { _ = unix.Mlock(pages) }

func (*cpu) RegisterHost(p unsafe.Pointer, size int) error {
	lock(wholePages(p, size))
	return nil
}

func (*cpu) UnregisterHost(p unsafe.Pointer, size int) error {
	_ = unix.Munlock(wholePages(p, size)) // they may never have been locked
	return nil
}

func (*cpu) HostDevicePointer(p unsafe.Pointer) (driver.Address, error) {
	return driver.Address(uintptr(p)), nil
}

// wholePages leaves out the pages at either end, which a neighbouring registration
// may share: locks are not counted.
func wholePages(p unsafe.Pointer, size int) []byte {
	page := os.Getpagesize()
	lead := min(size, sys.RoundUp(int(uintptr(p)), page)-int(uintptr(p)))
	return bytesAt(p, size)[lead : lead+(size-lead)/page*page]
}
