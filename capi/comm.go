package capi

// #include "entry.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
)

type comm struct {
	*ccl.Comm
	ofJob
	device  *openDevice
	release func() error // of the device
	blocks  bool         // a call may wait inside the vendor's library
	graphs  graphCount
}

func newComm(c *ccl.Comm, owner ofJob, d *openDevice) *comm {
	return &comm{Comm: c, ofJob: owner, device: d, release: d.retain(), blocks: !c.Supports(ccl.CapSafeAbort).Supported}
}

func (c *comm) close() error {
	err := c.Close()
	if errors.Is(err, errs.ErrBusy) {
		return err
	}
	return errors.Join(err, c.finish())
}

// finish follows the close of the communicator.
func (c *comm) finish() error {
	retireMessages(c)
	return c.release()
}

func (*comm) kind() string { return "communicator" }

// window is a window, or a local registration, which has nothing to drain.
type window struct {
	io.Closer
	drain func(context.Context) error
}

func (*window) kind() string { return "window" }

//export goCommCreate
func goCommCreate(handle C.halyard_group, deviceHandle C.halyard_device, timeout C.int64_t, into *C.halyard_comm) C.halyard_status {
	return guardMake(handle, into, func(g *group) (object, error) {
		d, err := find[*openDevice](uint64(deviceHandle))
		if err != nil {
			return nil, err
		}
		refreshEnvironment()
		return setUpComm(d, timeout, func(ctx context.Context) (*ccl.Comm, error) { return ccl.New(ctx, g.Group, d.Device, g.options) })
	})
}

func setUpComm(d *openDevice, timeout C.int64_t, create func(context.Context) (*ccl.Comm, error)) (object, error) {
	var made *ccl.Comm
	err := settingUp(milliseconds(timeout), func(ctx context.Context) (err error) {
		made, err = create(ctx)
		return err
	})
	if made == nil {
		return nil, err
	}
	return newComm(made, false, d), err
}

//export goCommSplit
func goCommSplit(handle C.halyard_comm, color, key C.int32_t, timeout C.int64_t, into *C.halyard_comm) C.halyard_status {
	return guardMake(handle, into, func(c *comm) (object, error) {
		return setUpComm(c.device, timeout, func(ctx context.Context) (*ccl.Comm, error) { return c.Split(ctx, int(color), int(key)) })
	})
}

//export goCommDescribe
func goCommDescribe(handle C.halyard_comm, into *C.halyard_comm_info) C.halyard_status {
	return guardInfo(handle, into, func(c *comm) {
		stats := c.Stats()
		into.rank, into.ranks = C.uint32_t(c.Rank()), C.uint32_t(c.Size())
		into.calls, into.bytes = C.uint64_t(stats.Calls), C.uint64_t(stats.Bytes)
		storeText(into.library[:], c.Library())
	})
}

//export goCommSupports
func goCommSupports(handle C.halyard_comm, capability *C.char) C.halyard_status {
	return guardHandle(handle, func(c *comm) error { return supports(c.Supports, capability) })
}

//export goCommCheck
func goCommCheck(handle C.halyard_comm) C.halyard_status { return guardHandle(handle, (*comm).Err) }

//export goCommAbort
func goCommAbort(handle C.halyard_comm, rank C.int32_t, reason *C.char) C.halyard_status {
	return guardHandle(handle, func(c *comm) error {
		if rank < C.HALYARD_ANY_RANK || int(rank) >= c.Size() {
			return invalid("there is no rank %d among %d", rank, c.Size())
		}
		c.Blame(int(rank), loadReason(reason))
		return nil
	})
}

//export goCommExplain
func goCommExplain(handle C.halyard_comm, reason *C.char) C.halyard_status {
	return guardHandle(handle, func(c *comm) error { return errs.New(errTimedOut, "%w", c.Explain(loadReason(reason))) })
}

func loadReason(reason *C.char) error {
	return errors.New(cmp.Or(goString(reason), "no cause was given"))
}

//export goCommClose
func goCommClose(handle C.halyard_comm) C.halyard_status {
	return guard(func() error { return closeOwn(uint64(handle), (*comm).close) })
}

//export goCommAlloc
func goCommAlloc(handle C.halyard_comm, length C.uint64_t, into *C.halyard_buffer) C.halyard_status {
	return guardMake(handle, into, func(c *comm) (object, error) {
		if err := checkLength(length); err != nil {
			return nil, err
		}
		return adoptBuffer(c.MemAlloc(int(length)))
	})
}

//export goWindowRegister
func goWindowRegister(handle C.halyard_comm, s C.halyard_span, flags C.uint32_t, timeout C.int64_t, into *C.halyard_window) C.halyard_status {
	return guardMake(handle, into, func(c *comm) (object, error) {
		span := c.device.span(&s, writes)
		switch flags {
		case C.HALYARD_WINDOW_LOCAL:
			registration, err := c.Register(span)
			return &window{Closer: registration}, err
		case 0, C.HALYARD_WINDOW_ASYMMETRIC:
			var w *ccl.Window
			err := settingUp(milliseconds(timeout), func(ctx context.Context) (err error) {
				w, err = c.WindowRegister(ctx, span, ccl.WindowOptions{Asymmetric: flags != 0})
				return err
			})
			return &window{w, w.Drain}, err
		default:
			return nil, invalid("%#x is not one flag of a window", flags)
		}
	})
}

//export goWindowDrain
func goWindowDrain(handle C.halyard_window, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(w *window) error {
		if w.drain == nil {
			return errs.New(errs.ErrInvalidArgument, "no other rank reaches a local window, so it needs no draining")
		}
		return awaitQuiet(timeout, w.drain)
	})
}

//export goWindowClose
func goWindowClose(handle C.halyard_window) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*window).Close) })
}
