//go:build cgo && ofi

package libfabric

/*
#include "fabric.h"
*/
import "C"

import (
	"errors"
	"fmt"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/p2p/internal/ofi/nic"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Use is what a registration allows.
type Use uint64

// Each of the last three includes the one before.
const (
	Messages Use = C.FI_SEND | C.FI_RECV
	Local    Use = C.FI_READ | C.FI_WRITE
	Readable     = Local | C.FI_REMOTE_READ
	Writable     = Readable | C.FI_REMOTE_WRITE
)

const (
	// keyTries is for a key of our choosing that is taken.
	keyTries = 8
	// beyondInline is more than any NIC has the CPU copy into or out of its queues.
	beyondInline = 4 << 10
)

// memoryKinds is by [driver.System.RDMAMemory]. Each takes a DMA-buf with the device's index and nothing more.
var memoryKinds = map[string]C.enum_fi_hmem_iface{"cuda": C.FI_HMEM_CUDA, "rocr": C.FI_HMEM_ROCR}

// Registration is memory that the NIC can reach.
type Registration struct {
	// Address and Descriptor are for this end, and Remote and Key for the peer.
	Address, Descriptor uintptr
	Remote, Key         uint64
	// Shortest is the fewest bytes that an operation of this end may move in the memory.
	Shortest int

	library *Library
	mr      *C.struct_fid_mr
}

func (e *Endpoint) needs(mode C.int) bool { return e.info.domain_attr.mr_mode&mode != 0 }

// Register takes host memory, which stays in place until the registration is closed.
func (e *Endpoint) Register(address uintptr, length int, use Use) (*Registration, error) {
	if use == Messages && !e.needs(C.FI_MR_LOCAL) {
		return &Registration{Address: address}, nil
	}
	r, err := e.register(C.struct_hy_memory{address: C.uintptr_t(address), length: C.size_t(length), dmabuf_fd: -1}, use)
	if errors.Is(err, errs.ErrOutOfMemory) {
		err = fmt.Errorf("%w; raise the limit on locked memory (ulimit -l)", err)
	}
	return r, err
}

// TakesDMABufs says why RegisterDMABuf cannot work, or returns nil.
func (e *Endpoint) TakesDMABufs() error {
	switch {
	case e.library.Version < withDMABuf:
		return errs.New(errs.ErrNotSupported, "libfabric %v takes no DMA-buf; install %v or later", e.library.Version, withDMABuf)
	case e.info.caps&C.FI_HMEM == 0:
		return errs.New(errs.ErrNotSupported, "%v takes no device memory (FI_HMEM)", e.Offer)
	default:
		return nil
	}
}

// RegisterDMABuf takes device memory from its export, which outlives the registration.
//
// libfabric has no name for most vendors, and may be built without those that it has. Verbs
// then still takes the DMA-buf, but believes that the CPU can reach it, and has it copy short pieces.
// Other providers do that at any length, so they cannot be given it.
func (e *Endpoint) RegisterDMABuf(span device.Span, export *device.DMABuf, use Use) (r *Registration, err error) {
	err = sys.WithFD(export.File(), func(fd int) (err error) {
		memory := C.struct_hy_memory{
			address: C.uintptr_t(span.UnsafeAddress()), length: C.size_t(span.Len()),
			dmabuf_fd: C.int(fd), dmabuf_offset: C.uint64_t(export.Offset()), device: C.int(span.Device().Index()),
		}
		backend := span.Device().Backend()
		if kind, known := memoryKinds[driver.SystemOf(backend).RDMAMemory]; known {
			memory.kind = kind
			r, err = e.register(memory, use)
		} else {
			err = errs.New(errs.ErrNotSupported, "%v does not know the memory of %s", e.Offer, backend)
		}
		if errors.Is(err, errs.ErrNotSupported) && e.Core() == nic.Verbs {
			memory.kind = C.FI_HMEM_SYSTEM
			r, err = e.register(memory, use)
			if err == nil {
				r.Shortest = beyondInline
			}
		}
		return err
	})
	return r, err
}

func (e *Endpoint) register(memory C.struct_hy_memory, use Use) (*Registration, error) {
	memory.access = C.uint64_t(use)
	if e.needs(C.FI_MR_ENDPOINT) {
		memory.bind = 1
	}
	var made C.struct_hy_registration
	result := C.int(-C.FI_ENOKEY)
	for try := 0; try < keyTries && result == -C.FI_ENOKEY; try++ {
		if !e.needs(C.FI_MR_PROV_KEY) {
			memory.requested_key = C.uint64_t(wire.Random() >> (64 - 8*min(e.info.domain_attr.mr_key_size, 8)))
		}
		result = C.hy_register(&e.c, &memory, &made)
	}
	if err := e.library.failure("fi_mr_regattr", result); err != nil {
		return nil, fmt.Errorf("%v refuses %d bytes: %w", e.Offer, memory.length, err)
	}
	r := &Registration{Address: uintptr(memory.address), Descriptor: uintptr(made.descriptor), Key: uint64(made.key), library: e.library, mr: made.mr}
	if e.needs(C.FI_MR_VIRT_ADDR) {
		r.Remote = uint64(memory.address)
	}
	return r, nil
}

// Close needs a registration that no operation uses, here or at a peer.
func (r *Registration) Close() error {
	if r.mr == nil {
		return nil
	}
	err := r.library.failure("fi_close", C.hy_deregister(r.mr))
	if err == nil {
		r.mr = nil
	}
	return err
}
