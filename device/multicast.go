package device

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/halyard/halyard/errs"
)

// Multicast is this device's membership in a multicast object: a team of devices
// that one address writes to at once.
//
// One rank creates the object and the others import it. All must then agree that
// this worked before any binds, because the driver blocks in a bind until every
// device is in. A barrier after the binds keeps early writes from missing a rank.
type Multicast struct {
	exported
	bound atomic.Bool
}

// SymMulticastSupported says whether the device has multicast, or why not.
func (d *Device) SymMulticastSupported() Support { return d.Supports(CapMulticast) }

// SymMulticastCreate makes an object of size bytes for that many devices, exports
// it, and adds this device. The size must be a multiple of [Device.Granularity].
func (d *Device) SymMulticastCreate(devices, size int) (*Multicast, error) {
	return d.createMulticast("SymMulticastCreate", devices, size, CapVMM)
}

func (d *Device) createMulticast(op string, devices, size int, by Capability) (*Multicast, error) {
	return d.enterMulticast(op, func(m *Multicast) error {
		if err := d.require(by); err != nil {
			return err
		}
		if devices < 2 {
			return invalid("a multicast team needs at least 2 devices, not %d", devices)
		}
		if size <= 0 || size%d.multicastGranularity != 0 {
			return invalid("the size %d is not a positive multiple of the multicast granularity %d", size, d.multicastGranularity)
		}
		create := d.multicast.CreateMulticast
		if by == CapFabric {
			create = d.fabric.CreateFabricMulticast
		}
		object, err := create(devices, size)
		if err != nil {
			return err
		}
		m.own(object, size)
		return m.export(MulticastHandle, by)
	})
}

// SymMulticastImport opens another rank's object and adds this device to it.
func (d *Device) SymMulticastImport(handle Handle) (*Multicast, error) {
	return d.enterMulticast("SymMulticastImport", func(m *Multicast) error {
		export, size, err := d.openHandle(handle, MulticastHandle, d.multicastGranularity)
		if err != nil {
			return err
		}
		object, err := d.importPhysical(export)
		if err == nil {
			m.own(object, size)
		}
		return err
	})
}

func (d *Device) enterMulticast(op string, obtain func(*Multicast) error) (*Multicast, error) {
	m := &Multicast{exported: exported{device: d}}
	err := d.build(&d.life, &m.life, "multicast object", func() error {
		if err := d.require(CapMulticast); err != nil {
			return err
		}
		if err := obtain(m); err != nil {
			return err
		}
		return d.multicast.AddToMulticast(m.physical)
	})
	return made(d, op, m, err)
}

// Handle returns what the other ranks pass to [Device.SymMulticastImport]. Only the
// creator has one; its File is valid until Close.
func (m *Multicast) Handle() Handle { return m.handle }

// Len returns the size of the object.
func (m *Multicast) Len() int { return m.size }

// Close releases the object after its mapping. It also retries whatever a failed
// bind could not undo.
func (m *Multicast) Close() error { return m.device.wrap("Close", m.life.Close()) }

// MulticastMap is the address range of a multicast object. A write to it reaches
// the memory that each device of the team has bound.
type MulticastMap struct{ region region }

// SymMulticastBind binds the start of this device's memory to the object, and maps
// the object. If a step fails, all are undone, the binding included.
//
// If ctx ends while the driver blocks, it returns, and the steps are undone when
// the driver does.
func (d *Device) SymMulticastBind(ctx context.Context, object *Multicast, memory *SymPhys) (*MulticastMap, error) {
	mapping := &MulticastMap{}
	err := d.checkBind(ctx, object, memory)
	if err != nil {
		return made(d, "SymMulticastBind", mapping, err)
	}
	result := make(chan error)
	go func() {
		r := &mapping.region
		err := r.build(d, &object.life, "multicast map", ShareableMemory, func() error { return d.bind(r, object, memory) })
		select {
		case result <- err:
		case <-ctx.Done():
			if err == nil {
				_ = r.life.Close() // what fails here is left to the object's Close
			}
		}
	}()
	select {
	case err = <-result:
	case <-ctx.Done():
		err = ctx.Err()
	}
	return made(d, "SymMulticastBind", mapping, err)
}

func (d *Device) checkBind(ctx context.Context, object *Multicast, memory *SymPhys) error {
	switch {
	case !d.support[CapMulticast].Supported:
		return d.require(CapMulticast)
	case object == nil || memory == nil:
		return invalid("the object or the memory is nil")
	case object.device != d || memory.device != d:
		return invalid("the object and the memory must belong to this device")
	case memory.size < object.size:
		return invalid("memory of %d bytes cannot back an object of %d", memory.size, object.size)
	default:
		return errors.Join(d.life.Err(), ctx.Err())
	}
}

func (d *Device) bind(r *region, object *Multicast, memory *SymPhys) error {
	if !object.bound.CompareAndSwap(false, true) {
		return errs.New(errs.ErrBusy, "this device has memory bound to the object already")
	}
	r.life.DeferFoundation(func() error { object.bound.Store(false); return nil })
	if err := r.life.Keep(&memory.life); err != nil {
		return err
	}
	if err := d.multicast.BindMulticast(object.physical, memory.physical, object.size); err != nil {
		return err
	}
	r.life.Defer(func() error { return d.multicast.UnbindMulticast(object.physical, object.size) })
	err := d.mapContiguous(r, object.size, d.multicastGranularity, physicalRange{object.physical, object.size})
	r.size, r.multicast = object.size, true
	r.at.Host = nil // only a device's writes fan out
	return err
}

// Span returns the whole range.
func (m *MulticastMap) Span() Span { return m.region.span() }

// Close unmaps the range and unbinds the memory, once the work queued on it has finished.
func (m *MulticastMap) Close() error { return m.region.close() }
