package board

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health/pulse"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
	"github.com/halyard/halyard/job"
)

// flushTime is how long a rank that leaves gives the others to finish. What it has sent
// may still lie with a library that drops it when the communicator ends.
const flushTime = time.Second

// network is the board of several machines. Each rank keeps the first failure that
// it receives, so two that happen at once may give different ranks different causes.
//
// mu guards the fields below it, and is taken before the pulse's lock.
type network struct {
	pulse       *pulse.Pulse
	rank, ranks int
	silence     time.Duration
	failure     atomic.Pointer[errs.Error]

	mu    sync.Mutex
	notes map[int]note // of each rank that has posted one or is gone
	noted []int        // their ranks, in order of arrival; it is only appended to
}

// note is the state that one rank publishes.
type note struct {
	Failure   *remoteerr.Error `json:"failure,omitempty"`
	Culprit   int              `json:"culprit,omitempty"`
	Quiet     bool             `json:"quiet,omitempty"`
	Finalized bool             `json:"finalized,omitempty"`

	Collectives uint64            `json:"collectives,omitempty"`
	Messages    map[int][2]uint64 `json:"messages,omitempty"` // sent and received, by peer
}

func newNetwork(ctx context.Context, group *job.Group, logger *slog.Logger) (backing, error) {
	secret, err := group.Broadcast(ctx, []byte(rand.Text()), 0)
	if err != nil {
		return nil, err
	}
	n := &network{rank: group.Rank(), ranks: group.Size(), silence: group.Silence(), notes: map[int]note{}}
	n.pulse, err = pulse.Listen(pulse.Config{
		Rank: n.rank, Size: n.ranks, Host: group.Host(), Secret: string(secret), Silence: n.silence, Logger: logger, OnChange: n.receive,
	})
	var mine job.Parcel
	if err == nil {
		mine.Data = n.pulse.Address()
	}
	parcels, err := group.Exchange(ctx, "board", mine, err)
	if err == nil {
		err = n.pulse.Start(ctx, func(rank int) []byte { return parcels[rank].Data })
	}
	if err == nil {
		return n, nil
	}
	if n.pulse != nil {
		n.pulse.Close()
	}
	return nil, err
}

func (n *network) receive(rank int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var received note
	if _, data := n.pulse.Lookup(rank); data != nil {
		if err := json.Unmarshal(data, &received); err != nil {
			received = note{Culprit: rank, Failure: remoteerr.Pack(fmt.Errorf("sent a malformed note: %w", err))}
		}
	}
	if _, known := n.notes[rank]; !known {
		n.noted = append(n.noted, rank)
	}
	n.notes[rank] = received
	if received.Failure != nil {
		n.failure.CompareAndSwap(nil, remoteerr.Aborted(&errs.RankError{Rank: received.Culprit, Err: received.Failure.Unpack()}))
	}
}

func (n *network) publish(change func(*note)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	own := n.notes[n.rank]
	change(&own)
	n.notes[n.rank] = own
	data, _ := json.Marshal(own) // texts and numbers always encode
	n.pulse.Post(data)
}

func (n *network) noteOf(rank int) note {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.notes[rank]
}

// Abort waits briefly until the failure is sent, since the caller may exit next.
func (n *network) Abort(cause error) {
	blame := remoteerr.Blame(n.rank, n.ranks, cause)
	if !n.failure.CompareAndSwap(nil, remoteerr.Aborted(blame)) {
		return
	}
	n.publish(func(own *note) { own.Culprit, own.Failure = blame.Rank, remoteerr.Pack(blame.Err) })
	wait.AtMost(wait.MaxSleep, n.pulse.Sent)
}

func (n *network) Err() error {
	if err := n.failure.Load(); err != nil {
		return err
	}
	return nil
}

func (n *network) Lost(rank int) error {
	status, _ := n.pulse.Lookup(rank)
	if status == pulse.Alive {
		return nil
	}
	n.receive(rank) // so that its last note is known no later than its loss
	switch status {
	case pulse.Left:
		return &errs.RankError{Rank: rank, Err: errClosed}
	case pulse.Silent:
		return &errs.RankError{Rank: rank, Err: pulse.Silenced(n.silence)}
	default:
		return &errs.RankError{Rank: rank, Err: pulse.ErrDied}
	}
}

func (n *network) finalize(with func(peer int) counters) {
	n.publish(func(own *note) {
		own.Finalized = true
		own.Collectives, own.Messages = with(n.rank).Collectives, map[int][2]uint64{}
		for peer := range n.ranks {
			if t := with(peer); t.Sent+t.Received > 0 {
				own.Messages[peer] = [2]uint64{t.Sent, t.Received}
			}
		}
	})
}

func (n *network) finalCounts(rank int) (counters, bool) {
	theirs := n.noteOf(rank)
	messages := theirs.Messages[n.rank]
	return counters{theirs.Collectives, messages[0], messages[1]}, theirs.Finalized
}

func (n *network) suspects() []int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.noted
}

func (n *network) SetQuiet() { n.publish(func(own *note) { own.Quiet = true }) }

func (n *network) isQuiet(rank int) bool { return n.noteOf(rank).Quiet }

// Arrive waits up to flushTime for the other ranks to finalize, and returns false:
// between machines, no rank coordinates teardown.
func (n *network) Arrive(Barrier, time.Duration) bool {
	next := 0
	wait.AtMost(flushTime, func() bool {
		for next < n.ranks && (n.noteOf(next).Finalized || n.Lost(next) != nil) {
			next++
		}
		return next == n.ranks || n.Err() != nil
	})
	return false
}

func (*network) Cancel(Barrier) {}

func (n *network) Close() error {
	n.pulse.Close()
	return nil
}
