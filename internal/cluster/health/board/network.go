package board

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
	"github.com/halyard/halyard/job"
)

const (
	// flushTime is how long a rank that leaves gives the others to finish. What it has sent
	// may still lie with a library that drops it when the communicator ends.
	flushTime = time.Second
	// decisionTime is how long a failure waits for the lowest rank, which may be suspended.
	decisionTime = 500 * time.Millisecond
)

// The notes. A rank proposes a failure, and the lowest that is there decides for the first that
// it sees, so that all get the same.
const (
	proposalNote  = "proposal"
	decisionNote  = "decision"
	finalizedNote = "finalized"
	quietNote     = "quiet"
)

// network is the board of several machines, on the notes of a view of its own. mu guards the
// fields below it, and is taken before the health service's lock.
type network struct {
	view    *health.View
	failure atomic.Pointer[errs.Error]
	stop    func()

	mu         sync.Mutex
	closed     bool
	seen       uint64    // the view's changes that have been read
	proposal   []byte    // that of the lowest rank so far
	proposedAt time.Time // when the first came
}

// failure is a failure as it travels.
type failure struct {
	Rank  int             `json:"rank"`
	Error remoteerr.Error `json:"error"`
}

func newNetwork(ctx context.Context, group *job.Group) (backing, error) {
	topic, err := group.Broadcast(ctx, []byte(rand.Text()), 0)
	if err != nil {
		return nil, err
	}
	ranks := make([]int, group.Size())
	for rank := range ranks {
		ranks[rank] = rank
	}
	n := &network{view: health.Of(group).Sub(string(topic), ranks)}
	n.stop = n.view.Watch(n.update)
	return n, nil
}

// update reads the notes, and decides if that falls to this rank.
func (n *network) update() {
	n.mu.Lock()
	defer n.mu.Unlock()
	changes := n.view.Changes()
	if n.failure.Load() != nil || changes == n.seen && n.proposal == nil {
		return
	}
	n.seen = changes
	var proposal []byte
	for _, rank := range slices.Sorted(slices.Values(n.view.Suspects())) {
		if decision := n.view.Note(rank, decisionNote); decision != nil {
			n.adopt(decision)
			return
		}
		if proposal == nil {
			proposal = n.view.Note(rank, proposalNote)
		}
	}
	if proposal == nil {
		return
	}
	if n.proposal == nil {
		n.proposedAt = time.Now()
	}
	n.proposal = proposal
	if n.decides() || time.Since(n.proposedAt) >= decisionTime {
		n.view.Post(decisionNote, proposal)
		n.adopt(proposal)
	}
}

func (n *network) decides() bool {
	for rank := range n.view.Rank() {
		if n.view.Status(rank) == health.Alive {
			return false
		}
	}
	return true
}

func (n *network) adopt(note []byte) {
	var f failure
	if err := json.Unmarshal(note, &f); err != nil {
		f = failure{Error: *remoteerr.Pack(err)}
	}
	n.failure.CompareAndSwap(nil, remoteerr.Aborted(&errs.RankError{Rank: f.Rank, Err: f.Error.Unpack()}))
}

// Abort waits briefly for the decision, and until that is sent, since the caller may exit next.
func (n *network) Abort(cause error) {
	blame := remoteerr.Blame(n.view.Rank(), n.view.Size(), cause)
	own, _ := json.Marshal(failure{blame.Rank, *remoteerr.Pack(blame.Err)}) // it is plain data
	n.mu.Lock()
	closed := n.closed
	if !closed && n.proposal == nil && n.failure.Load() == nil {
		n.view.Post(proposalNote, own)
	}
	n.mu.Unlock()
	if closed {
		n.adopt(own)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), decisionTime+decisionTime/4)
	defer cancel()
	if n.view.Await(ctx, func() bool { n.update(); return n.Err() != nil }) != nil {
		n.update()
		n.adopt(own)
	}
	n.view.Flush()
}

func (n *network) View() *health.View { return n.view }

func (n *network) Err() error {
	if err := n.failure.Load(); err != nil {
		return err
	}
	return nil
}

func (n *network) Lost(rank int) error {
	switch n.view.Status(rank) {
	case health.Alive:
		return nil
	case health.Left:
		return n.view.Blame(rank, errClosed)
	default:
		return n.view.Explain(rank)
	}
}

// failing reports whether a failure is on its way, which a loss may only be the effect of.
func (n *network) failing() bool {
	n.update()
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.proposal != nil
}

func (n *network) Finalize() { n.view.Post(finalizedNote, []byte{1}) }

func (n *network) isFinalized(rank int) bool { return n.view.Note(rank, finalizedNote) != nil }

func (n *network) suspects() []int { return n.view.Suspects() }

func (n *network) SetQuiet() { n.view.Post(quietNote, []byte{1}) }

func (n *network) isQuiet(rank int) bool {
	return n.view.Note(rank, quietNote) != nil || !n.view.MayWrite(rank)
}

// Arrive waits up to flushTime for the other ranks to finalize, and returns false:
// between machines, no rank coordinates teardown.
func (n *network) Arrive(Barrier, time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), flushTime)
	defer cancel()
	next := 0
	_ = n.view.Await(ctx, func() bool { // the answer is the same after a timeout
		for next < n.view.Size() && (n.isFinalized(next) || n.view.Status(next) != health.Alive) {
			next++
		}
		return next == n.view.Size() || n.failing()
	})
	return false
}

func (*network) Cancel(Barrier) {}

func (n *network) Close() error {
	n.stop()
	n.mu.Lock()
	closed := n.closed
	n.closed = true
	n.mu.Unlock()
	if !closed {
		n.view.Close()
	}
	return nil
}
