//go:build cgo && ofi

package ofi

import (
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/p2p/internal/ofi/libfabric"
)

const (
	// bufferSize is the most that ofi_rxm sends without a round trip.
	bufferSize = 16 << 10
	slabSize   = 32 * bufferSize
)

// buffer is registered room for one message.
type buffer struct {
	bytes      []byte
	descriptor uintptr
}

func (b buffer) address() uintptr { return uintptr(unsafe.Pointer(&b.bytes[0])) }

// bufferPool grows with the messages that are under way, so a stalled peer starves no other.
type bufferPool struct {
	nic   *libfabric.Endpoint
	slabs []slab
	spare []buffer
}

type slab struct {
	bytes        []byte
	registration *libfabric.Registration
}

func (p *bufferPool) get() (b buffer, err error) {
	if len(p.spare) == 0 {
		if err := p.grow(); err != nil {
			return b, err
		}
	}
	last := len(p.spare) - 1
	b, p.spare = p.spare[last], p.spare[:last]
	return b, nil
}

func (p *bufferPool) put(b buffer) { p.spare = append(p.spare, b) }

func (p *bufferPool) grow() error {
	bytes, err := unix.Mmap(-1, 0, slabSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return sys.Error("mmap", err)
	}
	registration, err := p.nic.Register(buffer{bytes: bytes}.address(), slabSize, libfabric.Messages)
	if err != nil {
		return errors.Join(err, unix.Munmap(bytes))
	}
	p.slabs = append(p.slabs, slab{bytes, registration})
	for room := range slices.Chunk(bytes, bufferSize) {
		p.put(buffer{room[:min(bufferSize, p.nic.Longest)], registration.Descriptor})
	}
	return nil
}

func (p *bufferPool) registrations() (all []*libfabric.Registration) {
	for _, s := range p.slabs {
		all = append(all, s.registration)
	}
	return all
}

func (p *bufferPool) unmap() error {
	return lifetime.CloseEach(p.slabs, func(s slab) error { return unix.Munmap(s.bytes) })
}
