package recorder

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/job"
)

// link is this rank's tie to another. Over a vendor's library, what a finished call has sent may still
// lie with the sender, and messages share one queue with the parts of gathers, scatters and all-to-alls.
type link struct {
	isVendors bool
	// parts counts those that are sent and those that are received. The recorder's mu guards it.
	parts [2]uint64
}

// delivery is what Deliver keeps for its next try. Its calls do not overlap.
type delivery struct {
	// askAt is when it begins to ask. Ranks that close together need only their notes, and asking takes a connection for each pair.
	askAt time.Time
	// done is how many ranks, from 0 on, have all that this one has sent. reports has what they said.
	done    int
	reports []*Report
}

// AddIsland says, before Start, that a vendor's library joins the group's ranks. The recorder may be nil.
func (r *Recorder) AddIsland(island *job.Group) {
	if r == nil {
		return
	}
	view, members := health.Of(island), map[int]bool{}
	for rank := range view.Size() {
		members[view.JobRank(rank)] = true
	}
	for peer := range r.links {
		r.links[peer].isVendors = peer != r.rank && members[r.view.JobRank(peer)]
	}
}

// Deliver follows the end of this rank's last call. It waits until the ranks that a vendor's library
// reaches have finished the counterparts of its calls, since closing the library drops what it has yet to send.
// It gives what no later call can report: a message that will never be received, or a difference from
// other machines' calls. It gives neither to a program that knows of a failure.
func (r *Recorder) Deliver(ctx context.Context) (unreported, err error) {
	if !slices.ContainsFunc(r.links, func(l link) bool { return l.isVendors }) {
		return nil, nil
	}
	r.tracker.poll(r)
	r.postProgress()
	own, d := r.report(r.rank, Query{}), &r.delivery
	if d.askAt.IsZero() {
		delay := firstExam + r.perRank()
		if deadline, isBounded := ctx.Deadline(); isBounded {
			delay = min(delay, time.Until(deadline)/2)
		}
		d.askAt, d.reports = time.Now().Add(delay), make([]*Report, len(r.links))
	}
	d.reports[r.rank] = own
	isLost := false
	for peer := d.done; peer < len(r.links); peer++ {
		if !r.links[peer].isVendors {
			continue
		}
		var theirs *Report
		err := wait.For(ctx, func() bool {
			isOver := r.comm.Err() != nil || r.view.Status(peer) != health.Alive
			theirs = r.latestReport(ctx, peer, !isOver && time.Now().After(d.askAt))
			return isOver || theirs != nil && r.hasFinished(own, theirs, peer)
		})
		if err != nil {
			return nil, errs.New(errs.ErrBusy, "rank %d has yet to finish the calls that match this rank's; nothing was freed, and Close may be tried again", peer)
		}
		if theirs != nil && own.In(Track{driver.Send, peer}).Ended > theirs.In(Track{driver.Recv, r.rank}).Made {
			r.abortFor(peer)
			isLost = true
		}
		if r.comm.Err() == nil {
			d.done, d.reports[peer] = peer+1, theirs
		}
	}
	if r.isAudited() && r.comm.Err() == nil {
		r.abortIfDiffering(d.reports)
	}
	failure := r.comm.Err()
	differs := r.isAudited() && errors.Is(failure, errs.ErrInvalidArgument) // any rank may have found that
	if (isLost || differs) && !r.reported.Load() {
		return failure, nil
	}
	return nil, nil
}

// abortIfDiffering finds what the audit in Closing cannot: that may come before a peer's call, or after its Close.
func (r *Recorder) abortIfDiffering(reports []*Report) {
	if m := compare(reports).firstMismatch(); m != nil && !r.abortIfFatal(inquiry{}).Fatal {
		r.comm.Abort(finding{Rank: m.rank, Text: m.text + r.about(m.rank, reports)}.err())
	}
}

// hasFinished reports whether the peer has ended the counterparts of this rank's collectives and sends.
func (r *Recorder) hasFinished(own, theirs *Report, peer int) bool {
	return theirs.In(Track{}).Ended >= own.In(Track{}).Made && theirs.In(Track{driver.Recv, r.rank}).Ended >= own.In(Track{driver.Send, peer}).Made
}

// latestReport returns nil if nothing is known of the peer.
func (r *Recorder) latestReport(ctx context.Context, peer int, mayAsk bool) (report *Report) {
	if r.memory.isLocal(peer) {
		return r.report(peer, Query{})
	}
	if mayAsk {
		ctx, cancel := context.WithTimeout(ctx, gatherTimeout)
		defer cancel()
		if r.view.Ask(ctx, peer, CallsHandler, Query{}, &report) == nil && report != nil {
			return report
		}
	}
	return r.closingReport(peer)
}

// checkDropped looks after calls with a rank that has ended its part and is gone, perhaps with data that it had yet to send.
func (r *Recorder) checkDropped(step time.Duration) {
	m := &r.monitor
	mayHaveDropped := func(peer int) bool {
		return r.links[peer].isVendors && r.view.Status(peer) != health.Alive && r.hasPendingWith(peer)
	}
	if !slices.ContainsFunc(r.memory.local, mayHaveDropped) && !slices.ContainsFunc(r.view.Suspects(), mayHaveDropped) {
		m.undelivered = 0
		return
	}
	m.undelivered += step
	if oldest := m.oldest; m.undelivered >= firstExam && m.examining.Try(func() { r.abortIfDropped(oldest) }) {
		m.undelivered = 0
	}
}

// abortIfDropped gives a call for which no living rank is behind its grace.
func (r *Recorder) abortIfDropped(number uint64) {
	own := r.report(r.rank, Query{})
	if !own.Begun {
		return
	}
	for peer := range r.links {
		involves := func(c Call) bool { return !c.Place().IsMessages() || c.Peer == peer }
		if !r.links[peer].isVendors || r.view.Status(peer) == health.Alive || !slices.ContainsFunc(own.Current, involves) {
			continue
		}
		if !r.examine(inquiry{}).Behind && !wait.AtMost(remoteGrace, func() bool { return !r.stillWaits(number) || r.comm.Err() != nil }) {
			r.abortFor(peer)
		}
		return
	}
}
