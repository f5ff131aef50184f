package shm

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// maxFiles is the most allocations that a mapped region may lie over.
const maxFiles = 8192

// export is a region as peers on this machine can have it.
type export struct {
	id   uint64
	span device.Span
	// handles are one IPC handle, or one for each allocation that the span lies over.
	handles []device.Handle
	offset  int   // of the span in the first allocation
	whyNot  error // there are no handles
	parts   []io.Closer
}

// admit passes over the parts that have no handle.
func (e *export) admit(process int) error {
	for _, part := range e.parts {
		if guarded, isGuarded := part.(interface{ Admit(...int) error }); isGuarded {
			if err := guarded.Admit(process); err != nil {
				return err
			}
		}
	}
	return nil
}

// Export implements transport.Exporter. It finds out what the memory is by trying,
// since a pointer from PyTorch may be into either kind of allocation.
func (t *Transport) Export(id uint64, span device.Span) transport.Export {
	e := &export{id: id, span: span}
	kind := span.Kind()
	if kind != device.DeviceMemory && kind != device.ShareableMemory {
		e.whyNot = fmt.Errorf("%s memory cannot be mapped", kind)
		return e
	}
	try := func(path transport.Path, export func() error) error {
		if err := t.allows(path); err != nil {
			return err
		}
		return export()
	}
	e.whyNot = try(transport.Mapped, e.exportAllocations)
	if e.whyNot != nil && kind == device.DeviceMemory {
		e.whyNot = try(transport.IPC, e.exportIPC)
	}
	return e
}

var errTemporary = errors.New("memory outside a region is not mapped")

// Temporary implements transport.Direct. A handle would open a whole allocation to the peer,
// and mapping and unmapping it may wait for the device.
func (*conn) Temporary(span device.Span) transport.Export {
	return &export{span: span, whyNot: errTemporary}
}

func (t *Transport) allows(path transport.Path) error {
	if slices.Contains(t.options.Forbid, path) {
		return fmt.Errorf("its owner forbids the path %q", path)
	}
	return nil
}

func (e *export) exportAllocations() (err error) {
	dev := e.span.Device()
	shareable, err := dev.WrapPointer(device.ShareableMemory, e.span.UnsafeAddress(), e.span.Len())
	if err != nil {
		return err
	}
	e.parts = append(e.parts, shareable)
	defer func() {
		if err != nil {
			e.handles, e.offset = nil, 0
			err = errors.Join(err, e.Close())
		}
	}()
	for at := 0; at < e.span.Len(); {
		if len(e.handles) == maxFiles {
			return fmt.Errorf("the region lies over more than %d allocations", maxFiles)
		}
		allocation, err := dev.SymPhysAlloc(shareable.Span().Slice(at, 1))
		if err != nil {
			return err
		}
		e.parts, e.handles = append(e.parts, allocation), append(e.handles, allocation.Handle())
		if at == 0 {
			e.offset = allocation.Offset()
		}
		at += allocation.Len() - allocation.Offset()
	}
	return nil
}

func (e *export) exportIPC() error {
	ipc, err := e.span.Device().ExportIPC(e.span)
	if err == nil {
		e.parts, e.handles = append(e.parts, ipc), []device.Handle{ipc.Handle()}
	}
	return err
}

// Close keeps the parts that it could not close, for the next try.
func (e *export) Close() error {
	var failures []error
	e.parts = slices.DeleteFunc(e.parts, func(part io.Closer) bool {
		err := part.Close()
		failures = append(failures, err)
		return err == nil
	})
	return errors.Join(failures...)
}
