package capi

// #include "entry.h"
import "C"

import (
	"cmp"
	"context"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/symmem"
)

// symmetric is symmetric memory, with the buffers that it lends.
type symmetric struct {
	*symmem.Memory
	local, flat, multicast C.halyard_span
	apart                  []C.halyard_span // each rank's, where there is no flat range
}

func (*symmetric) kind() string { return "symmetric memory" }

func symmemOptions(o *C.halyard_symmem_options) (symmem.Options, error) {
	if o == nil {
		return symmem.Options{}, nil
	}
	if err := checkSize("the options", o); err != nil {
		return symmem.Options{}, err
	}
	modes := [...]symmem.MulticastMode{
		C.HALYARD_MULTICAST_AUTO: symmem.MulticastAuto, C.HALYARD_MULTICAST_OFF: symmem.MulticastOff, C.HALYARD_MULTICAST_REQUIRED: symmem.MulticastRequired,
	}
	if int(o.multicast) >= len(modes) {
		return symmem.Options{}, invalid("%d is not a mode of multicast", o.multicast)
	}
	return symmem.Options{Channels: int(o.channels), Multicast: modes[o.multicast]}, nil
}

func setUpSymmetric(timeout C.int64_t, create func(context.Context) (*symmem.Memory, error)) (object, error) {
	m := &symmetric{}
	err := settingUp(milliseconds(timeout), func(ctx context.Context) (err error) {
		m.Memory, err = create(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	m.local = lendSpan(m.Local())
	if m.Flat().Err() == nil {
		m.flat = lendSpan(m.Flat())
	} else {
		for rank := range m.Size() {
			m.apart = append(m.apart, lendSpan(m.Peer(rank)))
		}
	}
	if m.MulticastSupported().Supported {
		m.multicast = lendSpan(m.Multicast())
	}
	return m, nil
}

func lendSpan(span device.Span) C.halyard_span {
	return C.halyard_span{buffer: C.halyard_buffer(newHandle(&buffer{span: span})), length: C.uint64_t(span.Len())}
}

func (m *symmetric) close() error {
	if err := m.Close(); err != nil {
		return err
	}
	for _, lent := range append([]C.halyard_span{m.local, m.flat, m.multicast}, m.apart...) {
		handles.Delete(uint64(lent.buffer))
	}
	return nil
}

//export goSymmemAlloc
func goSymmemAlloc(handle C.halyard_group, deviceHandle C.halyard_device, length C.uint64_t, o *C.halyard_symmem_options, timeout C.int64_t, into *C.halyard_symmem) C.halyard_status {
	return guardMake(handle, into, func(g *group) (object, error) {
		d, deviceErr := find[*openDevice](uint64(deviceHandle))
		options, err := symmemOptions(o)
		if err := cmp.Or(deviceErr, err, checkLength(length)); err != nil {
			return nil, err
		}
		return setUpSymmetric(timeout, func(ctx context.Context) (*symmem.Memory, error) {
			return symmem.Alloc(ctx, g.Group, d.Device, int(length), options)
		})
	})
}

//export goSymmemRegister
func goSymmemRegister(handle C.halyard_group, deviceHandle C.halyard_device, s C.halyard_span, o *C.halyard_symmem_options, timeout C.int64_t, into *C.halyard_symmem) C.halyard_status {
	return guardMake(handle, into, func(g *group) (object, error) {
		d, deviceErr := find[*openDevice](uint64(deviceHandle))
		options, err := symmemOptions(o)
		if err := cmp.Or(deviceErr, err); err != nil {
			return nil, err
		}
		span := d.span(&s, writes)
		return setUpSymmetric(timeout, func(ctx context.Context) (*symmem.Memory, error) {
			return symmem.Register(ctx, g.Group, d.Device, span, options)
		})
	})
}

//export goSymmemDescribe
func goSymmemDescribe(handle C.halyard_symmem, into *C.halyard_symmem_info) C.halyard_status {
	return guardInfo(handle, into, func(m *symmetric) {
		into.rank, into.ranks = C.uint32_t(m.Rank()), C.uint32_t(m.Size())
		into.stride = C.uint64_t(m.Stride())
		into.local, into.flat = m.local, m.flat
	})
}

//export goSymmemPeer
func goSymmemPeer(handle C.halyard_symmem, rank C.int32_t, into *C.halyard_span) C.halyard_status {
	return guardHandle(handle, func(m *symmetric) error {
		span := m.Peer(int(rank))
		if err := cmp.Or(required("the place for the span", into), span.Err()); err != nil {
			return err
		}
		if m.apart != nil {
			*into = m.apart[rank]
			return nil
		}
		*into = C.halyard_span{buffer: m.flat.buffer, offset: C.uint64_t(int(rank) * m.Stride()), length: C.uint64_t(span.Len())}
		return nil
	})
}

//export goSymmemMulticast
func goSymmemMulticast(handle C.halyard_symmem, into *C.halyard_span) C.halyard_status {
	return guardHandle(handle, func(m *symmetric) error {
		if err := cmp.Or(required("the place for the span", into), m.Multicast().Err()); err != nil {
			return err
		}
		*into = m.multicast
		return nil
	})
}

func withSymmetric(handle C.halyard_symmem, streamHandle C.halyard_stream, call func(*symmetric, *device.Stream) error) C.halyard_status {
	return guardHandle(handle, func(m *symmetric) error {
		stream, err := optionalStream(streamHandle)
		if err != nil {
			return err
		}
		return call(m, stream)
	})
}

//export goSymmemSignal
func goSymmemSignal(handle C.halyard_symmem, peer C.int32_t, channel C.uint32_t, add C.uint64_t, stream C.halyard_stream) C.halyard_status {
	return withSymmetric(handle, stream, func(m *symmetric, s *device.Stream) error { return m.Signal(int(peer), int(channel), uint64(add), s) })
}

//export goSymmemWait
func goSymmemWait(handle C.halyard_symmem, peer C.int32_t, channel C.uint32_t, total C.uint64_t, stream C.halyard_stream, timeout C.int64_t) C.halyard_status {
	return withSymmetric(handle, stream, func(m *symmetric, s *device.Stream) error {
		return withTimeout(context.Background(), milliseconds(timeout), func(ctx context.Context) error {
			return m.WaitValue(ctx, int(peer), int(channel), uint64(total), s)
		})
	})
}

//export goSymmemBarrier
func goSymmemBarrier(handle C.halyard_symmem, stream C.halyard_stream, timeout C.int64_t) C.halyard_status {
	return withSymmetric(handle, stream, func(m *symmetric, s *device.Stream) error {
		return polling(milliseconds(timeout), m.Memory, func(ctx context.Context) error { return m.Barrier(ctx, s) })
	})
}

//export goSymmemCheck
func goSymmemCheck(handle C.halyard_symmem) C.halyard_status {
	return guardHandle(handle, (*symmetric).Err)
}

//export goSymmemAbort
func goSymmemAbort(handle C.halyard_symmem, reason *C.char) C.halyard_status {
	return guardHandle(handle, func(m *symmetric) error { m.Abort(loadReason(reason)); return nil })
}

//export goSymmemDrain
func goSymmemDrain(handle C.halyard_symmem, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(m *symmetric) error { return awaitQuiet(timeout, m.Drain) })
}

//export goSymmemClose
func goSymmemClose(handle C.halyard_symmem) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*symmetric).close) })
}
