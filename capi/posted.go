package capi

// #include "entry.h"
import "C"

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/halyard/halyard/errs"
)

// posted is a message between the ranks of a communicator.
type posted struct {
	transit
	comm *comm // nil once that is closed
}

func (*posted) kind() string { return "message" }

// transit is a ccl.Request, or its result.
type transit interface {
	Done() (bool, error)
	Wait(ctx context.Context) error
	Abort(cause error) error
	Peer() int
}

// result keeps nothing of a closed communicator alive.
type result struct {
	peer int
	err  error
}

func (r result) Done() (bool, error)        { return true, r.err }
func (r result) Wait(context.Context) error { return r.err }
func (r result) Abort(error) error          { return r.err }
func (r result) Peer() int                  { return r.peer }

// maxRetired bounds the results that outlast their communicators, beyond those of the latest.
const maxRetired = 4096

// retired has the handles of such results, oldest first. Its lock is taken alone.
var retired struct {
	sync.Mutex
	handles []uint64
}

// retireMessages replaces the messages of a closed communicator with their results, for a caller that still comes.
func retireMessages(c *comm) {
	retired.Lock()
	defer retired.Unlock()
	earlier := len(retired.handles)
	for handle, found := range handles.Range {
		p, ok := found.(*posted)
		if !ok || p.comm != c {
			continue
		}
		done, err := p.Done()
		if !done {
			err = errs.New(errs.ErrClosed, "the communicator was closed")
		}
		if handles.CompareAndSwap(handle, p, &posted{transit: result{p.Peer(), err}}) {
			retired.handles = append(retired.handles, handle.(uint64))
		}
	}
	if earlier == len(retired.handles) {
		return
	}
	dropped := min(earlier, max(len(retired.handles)-maxRetired, 0))
	for _, handle := range retired.handles[:dropped] {
		handles.Delete(handle)
	}
	retired.handles = slices.Clone(retired.handles[dropped:])
}

//export goPostSend
func goPostSend(handle C.halyard_comm, span C.halyard_span, peer C.int32_t, tag C.uint32_t, into *C.halyard_message) C.halyard_status {
	return guardMake(handle, into, func(c *comm) (object, error) {
		request, err := c.PostSend(c.device.span(&span, reads), int(peer), uint32(tag))
		return &posted{request, c}, err
	})
}

//export goPostRecv
func goPostRecv(handle C.halyard_comm, span C.halyard_span, peer C.int32_t, tag C.uint32_t, into *C.halyard_message) C.halyard_status {
	return guardMake(handle, into, func(c *comm) (object, error) {
		request, err := c.PostRecv(c.device.span(&span, writes), int(peer), uint32(tag))
		return &posted{request, c}, err
	})
}

//export goMessageWait
func goMessageWait(handle C.halyard_message, timeout C.int64_t, peer *C.int32_t) C.halyard_status {
	return guardHandle(handle, func(p *posted) error {
		if timeout != 0 {
			if err := withTimeout(context.Background(), milliseconds(timeout), p.Wait); errors.Is(err, errThreadInterrupted) {
				return err
			}
		}
		done, err := p.Done()
		if !done {
			return errPending
		}
		if peer != nil {
			*peer = C.int32_t(p.Peer())
		}
		handles.Delete(uint64(handle))
		return err
	})
}

//export goMessageAbort
func goMessageAbort(handle C.halyard_message, reason *C.char) C.halyard_status {
	return guardHandle(handle, func(p *posted) error {
		_ = p.Abort(loadReason(reason)) // a wait has the result
		return nil
	})
}
