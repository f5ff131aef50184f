package bench

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/verify/workload"
)

// allocate makes the input and the output buffer, with one result for all ranks.
func (r *runner) allocate(ctx context.Context, members []Member) (err error) {
	size, places := max(r.config.Sizes.largest(), 1), workload.PoolPlaces(r.config.pieces())
	size = min(size, math.MaxInt/places) * places
	if err := r.Job.Vote(ctx, r.checkFreeMemory(size, members)); err != nil {
		return err
	}
	if r.config.Transfer != nil && r.config.Transfer.inSegment {
		return r.allocateSegment(ctx, size)
	}
	r.input, err = r.newBuffer(ctx, size)
	if err == nil {
		r.output, err = r.newBuffer(ctx, size)
	}
	return err
}

// chooseTransferMemory turns any registration into shareable memory, if both ranks have that.
func (r *runner) chooseTransferMemory(ctx context.Context) error {
	offers, err := gather(ctx, r.Job, r.Device.Supports(device.CapVMM))
	if r.config.Registration != Unregistered {
		r.config.Registration = shareable
	}
	if slices.ContainsFunc(offers, func(vmm device.Support) bool { return !vmm.Supported }) {
		r.config.Registration = Unregistered
	}
	return err
}

// checkFreeMemory counts every rank on this device. Where memory is handed out lazily, each
// allocation would succeed by itself, and the kernel would kill a rank for using it.
func (r *runner) checkFreeMemory(size int, members []Member) error {
	buffers, me := 0, members[r.Job.Rank()]
	for _, m := range members {
		if m.Backend == me.Backend && m.UUID == me.UUID && m.BusID == me.BusID {
			buffers += 2
		}
	}
	free, err := r.Device.FreeMemory()
	if err == nil && size > free/buffers {
		flags := "--maxbytes"
		if r.config.pieces() > 1 {
			flags += " or --pieces"
		}
		return errs.New(errs.ErrOutOfMemory, "%d buffers of %s do not fit in the %s free on %s; lower %s",
			buffers, format.Size(size), format.Size(free), me.Name, flags)
	}
	return err
}

func (r *runner) newBuffer(ctx context.Context, size int) (device.Span, error) {
	span, err := r.newLocalBuffer(size)
	err = r.Job.Vote(ctx, err)
	if err != nil || r.config.Registration != InWindow {
		return span, err
	}
	window, err := r.Comm.WindowRegister(ctx, span, ccl.WindowOptions{})
	if err == nil {
		r.owned = append(r.owned, window)
	}
	return span, err
}

func (r *runner) newLocalBuffer(size int) (span device.Span, err error) {
	var buffer *device.Buffer
	switch r.config.Registration {
	case Unregistered:
		buffer, err = r.Device.Alloc(device.DeviceMemory, size)
	case shareable:
		buffer, err = r.Device.Alloc(device.ShareableMemory, size)
	default:
		buffer, err = r.Comm.MemAlloc(size)
	}
	if err != nil {
		return span, err
	}
	r.owned = append(r.owned, buffer)
	if r.config.Registration == Registered {
		registration, err := r.Comm.Register(buffer.Span())
		if err != nil {
			return span, err
		}
		r.owned = append(r.owned, registration)
	}
	return buffer.Span(), nil
}

func (r *runner) close() (err error) {
	for _, owned := range slices.Backward(r.owned) {
		err = errors.Join(err, owned.Close())
	}
	return err
}
