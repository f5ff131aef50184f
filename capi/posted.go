package capi

// #include "entry.h"
import "C"

import (
	"context"
	"errors"

	"github.com/halyard/halyard/ccl"
)

// posted is a message between the ranks of a communicator.
type posted struct{ *ccl.Request }

func (posted) kind() string { return "message" }

//export goPostSend
func goPostSend(handle C.halyard_comm, span C.halyard_span, peer C.int32_t, tag C.uint32_t, into *C.halyard_message) C.halyard_status {
	return guardMake(handle, into, func(c *comm) (object, error) {
		request, err := c.PostSend(c.device.span(&span), int(peer), uint32(tag))
		return posted{request}, err
	})
}

//export goPostRecv
func goPostRecv(handle C.halyard_comm, span C.halyard_span, peer C.int32_t, tag C.uint32_t, into *C.halyard_message) C.halyard_status {
	return guardMake(handle, into, func(c *comm) (object, error) {
		request, err := c.PostRecv(c.device.output(&span), int(peer), uint32(tag))
		return posted{request}, err
	})
}

//export goMessageWait
func goMessageWait(handle C.halyard_message, timeout C.int64_t, peer *C.int32_t) C.halyard_status {
	return guardHandle(handle, func(p posted) error {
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
	return guardHandle(handle, func(p posted) error {
		_ = p.Abort(loadReason(reason)) // a wait has the result
		return nil
	})
}
