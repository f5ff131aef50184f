package host

import (
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
)

// memory is a memfd. It stays open while a handle or mapping refers to it, so that
// a mapping can be retained and exported.
type memory struct {
	file *os.File
	size int
	refs atomic.Int32
}

type mapping struct {
	size   int
	memory *memory
}

func newMemory(size int) (*memory, error) {
	file, err := sys.NewMemory(size)
	if err != nil {
		return nil, err
	}
	return (&memory{file: file, size: size}).ref(), nil
}

func (m *memory) ref() *memory {
	m.refs.Add(1)
	return m
}

func (m *memory) unref() {
	if m.refs.Add(-1) == 0 {
		sys.CloseFiles(m.file)
	}
}

func (*cpu) Granularity() (int, error) { return os.Getpagesize(), nil }

func (c *cpu) CreatePhysical(size int) (driver.Physical, error) {
	m, err := newMemory(size)
	if err != nil {
		return 0, err
	}
	return c.physicals.add(m), nil
}

func (c *cpu) RetainPhysical(address driver.Address) (driver.Physical, error) {
	_, found, err := c.find(address)
	if err != nil {
		return 0, err
	}
	return c.physicals.add(found.memory.ref()), nil
}

func (c *cpu) ReleasePhysical(p driver.Physical) error {
	c.physicals.take(p).unref()
	return nil
}

func (c *cpu) ExportPhysical(p driver.Physical) (driver.Export, error) {
	file, err := sys.Dup(c.physicals.get(p).file)
	return driver.Export{File: file}, err
}

func (c *cpu) ImportPhysical(export driver.Export) (driver.Physical, error) {
	size, err := sys.MemorySize(export.File)
	if err != nil {
		return 0, err
	}
	file, err := sys.Dup(export.File)
	if err != nil {
		return 0, err
	}
	return c.physicals.add((&memory{file: file, size: size}).ref()), nil
}

func (*cpu) Reserve(size, alignment int) (driver.Address, error) {
	start, err := sys.Reserve(size, alignment)
	return driver.Address(uintptr(start)), err
}

func (*cpu) Unreserve(address driver.Address, size int) error {
	return sys.Error("munmap", unix.MunmapPtr(pointer(address), uintptr(size)))
}

func (c *cpu) Map(address driver.Address, size int, p driver.Physical) error {
	return c.mapMemory(address, size, c.physicals.get(p), unix.PROT_NONE)
}

func (c *cpu) mapMemory(address driver.Address, size int, m *memory, access int) error {
	if size > m.size {
		return errs.New(errs.ErrInvalidArgument, "cannot map %d bytes of memory that has %d", size, m.size)
	}
	err := sys.WithFD(m.file, func(fd int) error {
		_, err := unix.MmapPtr(fd, 0, pointer(address), uintptr(size), access, unix.MAP_SHARED|unix.MAP_FIXED)
		return sys.Error("mmap", err)
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mappings[address] = mapping{size, m.ref()}
	return nil
}

// Unmap puts the reservation back: after a munmap, anyone could be given the addresses.
func (c *cpu) Unmap(address driver.Address, size int) error {
	return c.dropMapping(address, func() error {
		_, err := unix.MmapPtr(-1, 0, pointer(address), uintptr(size), unix.PROT_NONE, sys.ReserveFlags|unix.MAP_FIXED)
		return sys.Error("mmap", err)
	})
}

// dropMapping drops a mapping's record under the same lock as its unmapping, so that it
// cannot drop that of a new mapping at the same address.
func (c *cpu) dropMapping(address driver.Address, unmap func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := unmap(); err != nil {
		return err
	}
	if m, recorded := c.mappings[address]; recorded {
		delete(c.mappings, address)
		m.memory.unref()
	}
	return nil
}

func (*cpu) SetAccess(address driver.Address, size int) error {
	return sys.Error("mprotect", unix.Mprotect(bytesAt(pointer(address), size), readWrite))
}

func (c *cpu) MappingAt(address driver.Address) (driver.Address, int, error) {
	base, found, err := c.find(address)
	return base, found.size, err
}

func (c *cpu) find(address driver.Address) (driver.Address, mapping, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for base, m := range c.mappings {
		if address-base < driver.Address(m.size) {
			return base, m, nil
		}
	}
	return 0, mapping{}, errs.New(errs.ErrInvalidArgument, "this device has mapped no memory at %#x", address)
}
