package acme

import (
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// card is an open device. It has the required part of the interface, and no optional one.
type card struct {
	used    atomic.Int64
	streams handles[driver.Stream, *stream]
	events  handles[driver.Event, *event]
}

func (*card) Supports(driver.Capability) driver.Support {
	return driver.Support{Reason: "the Acme One does not have it"}
}

func (c *card) FreeMemory() (int, error) { return memory - int(c.used.Load()), nil }

func (c *card) Alloc(kind driver.MemoryKind, size int) (driver.Pointer, error) {
	var pages []byte
	var err error = syscall.ENOMEM
	if size <= memory-int(c.used.Load()) {
		pages, err = syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANONYMOUS)
	}
	if err != nil {
		return driver.Pointer{}, &errs.Error{Class: errs.ErrOutOfMemory, Code: 2, Name: "ACME_NO_MEMORY", Err: err}
	}
	c.used.Add(int64(size))
	p := driver.Pointer{Device: driver.Address(uintptr(unsafe.Pointer(&pages[0])))}
	if kind == driver.PinnedMemory { // as on a GPU, programs cannot touch the other kind
		p.Host = unsafe.Pointer(&pages[0])
	}
	return p, nil
}

func (c *card) Free(_ driver.MemoryKind, p driver.Pointer, size int) error {
	err := syscall.Munmap(bytesAt(p, size))
	if err == nil {
		c.used.Add(-int64(size))
	}
	return err
}

func (c *card) Copy(dst, src driver.Pointer, size int, s driver.Stream) error {
	return c.HostFunc(s, func() { copy(bytesAt(dst, size), bytesAt(src, size)) })
}

func (c *card) Fill(dst driver.Pointer, value byte, size int, s driver.Stream) error {
	return c.HostFunc(s, func() {
		bytes := bytesAt(dst, size)
		for i := range bytes {
			bytes[i] = value
		}
	})
}

func (*card) Close() error { return nil }

// bytesAt is the card's own view of memory.
func bytesAt(p driver.Pointer, size int) []byte {
	if p.Host == nil {
		p.Host = unsafe.Add(nil, p.Device)
	}
	return unsafe.Slice((*byte)(p.Host), size)
}
