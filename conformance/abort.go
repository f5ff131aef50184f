package conformance

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

var errAbortCause = errors.New("the case gives up")

func expectAborted(err error, what string) {
	expectClass(err, errs.ErrAborted, what)
	expect(strings.Contains(err.Error(), errAbortCause.Error()), "%s: the error lacks the cause of the abort: %v", what, err)
}

// abortEndsCollectives has rank 0 abort while the others wait for it, first on streams and then in calls.
func abortEndsCollectives(r *rank) {
	r.scoped(func() {
		g := r.warmFixture()
		call := g.load(smallSum())
		release := stallIf(r.number == 0, g.queue)
		check(call.Issue(r.ctx))
		r.barrier()
		if r.number == 0 {
			g.comm.Abort(errAbortCause)
		} else {
			expectAborted(g.queue.Wait(r.ctx), "waiting for a stream behind an aborted call")
		}
		r.barrier()
		release()
		expectAborted(g.queue.Wait(r.ctx), "waiting for a stream behind an aborted call")
		expectAborted(g.comm.Err(), "the state of an aborted communicator")
	})
	r.scoped(func() {
		g := r.warmFixture().on(nil)
		call := g.load(smallSum())
		if r.number == 0 {
			time.Sleep(settleTime)
			g.comm.Abort(errAbortCause)
		}
		expectAborted(call.Issue(r.ctx), "a call on an aborted communicator")
		r.barrier() // a rank that left would release the others as well
	})
	r.expectWorking(r.comm())
}

func cancelWaitingCall(r *rank) { r.cancel(r.warmFixture().on(nil)) }

// cancelFirstCall gives up where a library may still be connecting the ranks.
func cancelFirstCall(r *rank) { r.cancel(r.fixture(r.comm(), smallRoom)) }

// cancel ends rank 0's context in a call that no other rank makes.
func (r *rank) cancel(g fixture) {
	call := g.load(smallSum())
	if r.number == 0 {
		// On a busy machine the context may end before the call begins, which aborts nothing.
		for timeout := settleTime; g.comm.Err() == nil && timeout < 100*settleTime; timeout *= 4 {
			ctx, stop := context.WithTimeout(r.ctx, timeout)
			err := call.Issue(ctx)
			stop()
			expectClass(err, context.DeadlineExceeded, "a call whose context ended")
		}
		expectClass(g.comm.Err(), errs.ErrAborted, "the state after a cancelled call")
	}
	r.barrier()
	expectClass(g.comm.Barrier(r.ctx, nil), errs.ErrAborted, "a call after rank 0 cancelled one")
	r.barrier()
	r.closeFailed(g.comm)
	r.expectWorking(r.comm())
}

func expectLostRank(err error, what string) {
	expectClass(err, errs.ErrAborted, what)
	expectClass(err, errs.ErrPeerLost, what)
}

func surviveKilledRank(r *rank) {
	g := r.warmFixture()
	if r.number == r.size-1 {
		r.barrier()
		r.die()
	}
	call, event := g.load(smallSum()), r.event(device.EventOptions{})
	check(call.Issue(r.ctx))
	check(g.queue.Record(event))
	if err := r.group.Barrier(r.ctx); !errors.Is(err, errs.ErrPeerLost) { // the rank's exit may be seen before the barrier's result
		check(err)
	}
	expectLostRank(event.Wait(r.ctx), "an event behind a call that a killed rank never made")
	expectLostRank(g.queue.Wait(r.ctx), "the stream of that call")
	expectLostRank(g.comm.Barrier(r.ctx, nil), "a later call")
}

// closeIsLocal has Close finish this rank's calls, and wait for no other rank's Close.
func closeIsLocal(r *rank) {
	r.scoped(func() {
		g := r.warmFixture()
		call := g.load(smallSum())
		time.AfterFunc(settleTime, stall(g.queue))
		check(call.Issue(r.ctx))
		r.closeUnlessHeld(g.comm)
		check(g.queue.Wait(r.ctx))
		call.verify()
	})
	g := r.warmFixture()
	if r.number == r.size-1 {
		r.closeUnlessHeld(g.comm)
	}
	r.barrier()
	if r.number < r.size-1 {
		expectLostRank(g.on(nil).load(smallSum()).Issue(r.ctx), "a call that needs a rank that has closed")
	}
}
