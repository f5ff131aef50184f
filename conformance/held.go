package conformance

import (
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
)

// holding is for a library that cannot end its kernels, in a case that has a communicator fail.
// What those kernels use cannot be closed then, and the process's end releases it.
type holding struct {
	heldUntil    string // "" for other libraries and cases
	closeTimeout time.Duration
	comms        []*ccl.Comm
	isHeld       bool
}

func (r *rank) expectHolding(c testCase) {
	if !c.failsComm || r.library == nil {
		return
	}
	if probed, err := r.library.Probe(); err == nil && probed.HeldUntil != "" {
		r.heldUntil, r.closeTimeout = probed.HeldUntil, time.Second
	}
}

// closeUnlessHeld reports whether the object is closed.
func (r *rank) closeUnlessHeld(object io.Closer) bool { return !r.excuses(object.Close()) }

// excuses reports whether the outcome of a Close is due to a failed call's kernels. Any other error fails the case.
func (r *rank) excuses(err error) bool {
	if r.heldUntil == "" || !errors.Is(err, errs.ErrBusy) || !slices.ContainsFunc(r.comms, func(c *ccl.Comm) bool { return c.Err() != nil }) {
		check(err)
		return false
	}
	if !r.isHeld {
		r.notef("%s has no abort, so what a failed call uses was left open", r.library.Name())
	}
	r.isHeld = true
	return true
}

// closeFailed expects a Close that cannot finish to say who is at fault, and until when it will not.
func (r *rank) closeFailed(comm *ccl.Comm) {
	if err := comm.Close(); r.excuses(err) {
		expect(strings.Contains(err.Error(), r.heldUntil), "a busy Close does not say until when: %v", err)
		blamed(err)
	}
}
