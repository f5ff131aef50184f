package recorder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
)

// A rank that has finished its calls may go, with or without Close. Where it is not known how far a
// dead rank had come, the calls that need it get this long to finish.
const (
	// localGrace is for a rank of this machine, whose stream may have been ahead of its log.
	localGrace  = 100 * time.Millisecond
	remoteGrace = time.Second
)

// closingNote has a rank's last progress, for those on other machines.
const closingNote = "closing"

var errClosed = errs.New(errs.ErrPeerLost, "has closed the communicator")

// Closing says that this rank makes no more calls, after comparing them with other machines'.
func (r *Recorder) Closing() {
	if r.readers.Hold() != nil {
		return
	}
	defer r.readers.Release()
	if r.log.closing.Load() {
		return
	}
	if r.needsAudit() && r.comm.Err() == nil {
		r.audit(inquiry{})
	}
	r.log.closing.Store(true)
	r.postProgress()
}

func (r *Recorder) postProgress() {
	if len(r.memory.local) < r.view.Size() {
		data, _ := json.Marshal(r.report(r.rank, Query{}).Progress) // it is plain data
		r.view.Post(closingNote, data)
	}
}

// Reported notes that the program has been given the communicator's failure. The recorder may be nil.
func (r *Recorder) Reported(failure error) error {
	if r != nil && failure != nil {
		r.reported.Store(true)
	}
	return failure
}

// closingReport returns nil unless a rank of another machine has said that it is closing.
func (r *Recorder) closingReport(rank int) *Report {
	report := &Report{Closing: true}
	if json.Unmarshal(r.view.Note(rank, closingNote), &report.Progress) != nil {
		return nil
	}
	return report
}

// HasServed reports whether the peer has said that it is closing, after matching all this rank's calls so far.
func (r *Recorder) HasServed(peer int) bool {
	report := r.closingReport(peer)
	if r.memory.isLocal(peer) && r.memory.log(peer).closing.Load() {
		report = r.report(peer, Query{})
	}
	return report != nil && !r.isAheadOf(peer, func(track Track) uint64 { return report.In(track).Made })
}

// Bridge is what only the bridge knows.
type Bridge struct {
	// Awaits reports whether a call may be waiting for data from a rank of another machine.
	Awaits func(rank int) bool
	// Agreed returns the error that all ranks report, given the failure that a stream has seen.
	Agreed func(ctx context.Context, failure error) error
	// WideIsland says that a vendor's library joins this rank with others between machines.
	WideIsland bool
}

// SetBridge is for the bridge's set-up.
func (r *Recorder) SetBridge(bridge Bridge) { r.monitor.bridge.Store(&bridge) }

// isAheadOf reports whether this rank has made a call beyond the peer's count in its sequence.
func (r *Recorder) isAheadOf(peer int, theirs func(Track) uint64) bool {
	return r.log.collectives.load().count > theirs(Track{}) ||
		r.log.messages(driver.Send, peer).load().count > theirs(Track{driver.Recv, r.rank}) ||
		r.log.messages(driver.Recv, peer).load().count > theirs(Track{driver.Send, r.rank})
}

// madeBy returns the counts of a rank of this machine.
func (r *Recorder) madeBy(peer int) func(Track) uint64 {
	l := r.memory.log(peer)
	return func(track Track) uint64 {
		if track.IsMessages() {
			return l.messages(track.Kind, track.Peer).load().count
		}
		return l.collectives.load().count
	}
}

// checkLosses fails the communicator if this rank has made a call that a rank which is gone has not matched.
func (r *Recorder) checkLosses(step time.Duration) {
	m, doubted, grace := &r.monitor, -1, remoteGrace
	check := func(peer int) {
		switch needed, certain := r.needs(peer); {
		case needed && certain:
			m.examining.Try(func() { r.abortFor(peer) })
		case needed && r.memory.isLocal(peer):
			doubted, grace = peer, localGrace
		case needed && doubted < 0:
			doubted = peer
		}
	}
	for _, peer := range r.memory.local {
		check(peer)
	}
	for _, peer := range r.view.Suspects() {
		if !r.memory.isLocal(peer) {
			check(peer)
		}
	}
	if doubted < 0 {
		return
	}
	m.unexplained += step
	peer, oldest := doubted, m.oldest // copies, or the closure would have each check allocate
	if m.unexplained >= grace && m.examining.Try(func() { r.abortIfStuck(peer, oldest) }) {
		m.unexplained = 0
	}
}

// needs reports whether the peer is gone and this rank may need it, and whether that is certain.
func (r *Recorder) needs(peer int) (needed, certain bool) {
	status := r.view.Status(peer)
	if peer == r.rank {
		return false, false
	}
	if l := r.memory.log(peer); l != nil {
		if status == health.Alive && !l.closing.Load() {
			return false, false
		}
		if r.isAheadOf(peer, r.madeBy(peer)) {
			return true, true
		}
		if status == health.Alive || status == health.Left || !r.hasPendingWith(peer) {
			return false, false
		}
		report := r.report(peer, Query{})
		needed = r.isAheadOf(peer, func(track Track) uint64 { return report.In(track).Ended })
		return needed, len(report.Current) > 0 && !report.Current[0].OnStream
	}
	if report := r.cachedClosingReport(peer); report != nil {
		if r.isAheadOf(peer, func(track Track) uint64 { return report.In(track).Made }) {
			return true, true
		}
		if status == health.Left {
			return false, false
		}
	}
	return status != health.Alive && r.hasPendingWith(peer), status == health.Silent || status == health.Left
}

func (r *Recorder) cachedClosingReport(peer int) *Report {
	m := &r.monitor
	if m.closed[peer] == nil {
		if report := r.closingReport(peer); report != nil {
			m.closed[peer] = report
		}
	}
	return m.closed[peer]
}

// hasPendingWith reports whether a call that has not ended is a collective, or a message with the peer.
func (r *Recorder) hasPendingWith(peer int) bool {
	oldest, pending := r.oldest()
	made := atomic.LoadUint64(&r.log.made)
	if !pending || made-oldest > Capacity {
		return pending
	}
	for _, call := range r.log.readPending(oldest, made, wait.NewClock()) {
		if place := call.Place(); !place.IsMessages() || place.Peer == peer {
			return true
		}
	}
	return false
}

// abortIfStuck follows the grace. The bridge's collectives need every rank to begin them, and
// may go on among the living for long after the peer has finished its part. So may a group of messages on a vendor's library.
func (r *Recorder) abortIfStuck(peer int, number uint64) {
	inCollective := slices.ContainsFunc(r.report(r.rank, Query{}).Current, func(c Call) bool { return !c.Place().IsMessages() })
	switch bridge := r.monitor.bridge.Load(); {
	case r.memory.isLocal(peer):
	case bridge != nil && !bridge.Awaits(peer):
		// A rank that is behind in messages with others says nothing of the peer's.
		if !inCollective || !r.abortIfFatal(inquiry{}).Behind {
			return
		}
	case bridge == nil && !inCollective:
		if r.examine(inquiry{}).Behind || wait.AtMost(localGrace, func() bool { return !r.stillWaits(number) }) {
			return
		}
	}
	if r.stillWaits(number) {
		r.abortFor(peer)
	}
}

func (r *Recorder) abortFor(peer int) {
	if r.comm.Err() != nil {
		return
	}
	if r.view.Status(peer) == health.Alive || r.view.IsLeaving(peer) {
		if _, died := r.firstDeath(); !died {
			r.comm.Abort(r.withLastCall(r.view.Blame(peer, errClosed)))
			return
		}
	}
	r.comm.Abort(r.withLastCall(r.view.Explain(peer)))
}

// firstDeath returns a rank that is lost without having left. Others may have closed because of it.
func (r *Recorder) firstDeath() (rank int, found bool) {
	for _, rank := range r.view.Suspects() {
		if r.view.Status(rank) != health.Alive && !r.view.IsLeaving(rank) {
			return rank, true
		}
	}
	return 0, false
}

// withLastCall adds to the error for a lost rank what its log says, if that is on this machine.
func (r *Recorder) withLastCall(lost error) error {
	blame, ok := lost.(*errs.RankError) //nolint:errorlint // one that is wrapped may count the ranks of another group
	if !ok || !errors.Is(lost, errs.ErrPeerLost) || blame.Rank >= r.view.Size() || !r.memory.isLocal(blame.Rank) {
		return lost
	}
	calls := r.report(blame.Rank, Query{}).Calls
	if len(calls) == 0 {
		return lost
	}
	return &errs.RankError{Rank: blame.Rank, Err: fmt.Errorf("%w; its last call is %s", blame.Err, calls[len(calls)-1].Numbered())}
}
