package conformance

import (
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// holding is for a library that cannot end its kernels, in a case that has a communicator fail.
// What those kernels use cannot be closed then, and the process's end releases it.
type holding struct {
	heldUntil    string // "" for other libraries and cases
	closeTimeout time.Duration
	comms        []*ccl.Comm
	isHeld       bool
}

// briefClose is the close timeout then, since a case may hold dozens of objects.
const briefClose = 200 * time.Millisecond

func (r *rank) expectHolding(c testCase) {
	if !c.failsComm || r.library == nil {
		return
	}
	if probed, err := r.library.Probe(); err == nil && probed.HeldUntil != "" {
		r.heldUntil = probed.HeldUntil
	}
	if r.heldUntil != "" && !r.request.Apart { // between machines, an orderly Close takes longer
		r.closeTimeout = briefClose
	}
}

// closeUnlessHeld reports whether the object is closed.
func (r *rank) closeUnlessHeld(object io.Closer) bool {
	return r.closeOr(object, func(error) bool {
		return slices.ContainsFunc(r.comms, func(c *ccl.Comm) bool { return c.Err() != nil })
	})
}

// closeFailed expects a Close that cannot finish to say until when, and who is at fault.
func (r *rank) closeFailed(comm *ccl.Comm) {
	r.closeOr(comm, func(busy error) bool {
		_, namesRank := errors.AsType[*errs.RankError](busy)
		return namesRank && strings.Contains(busy.Error(), r.heldUntil)
	})
}

// closeOr fails the case unless the object closes in the usual time, or is busy for a reason that isHeld accepts.
func (r *rank) closeOr(object io.Closer, isHeld func(busy error) bool) (closed bool) {
	err := object.Close()
	for deadline := time.Now().Add(lifetime.DefaultTimeout); r.heldUntil != "" && errors.Is(err, errs.ErrBusy); err = object.Close() {
		if isHeld(err) {
			if !r.isHeld {
				r.notef("%s has no abort, so what a failed call uses was left open", r.library.Name())
			}
			r.isHeld = true
			return false
		}
		expect(time.Now().Before(deadline), "%v", err)
	}
	check(err)
	return true
}
