package ccl

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
)

const (
	awaitedHandler = "message wait"
	// causeTimeout is how long after a connection has broken the health service may say why.
	causeTimeout = time.Second
	// blameTimeout bounds the search along a chain of waits.
	blameTimeout = time.Second
)

// fail aborts the communicator, and returns the error that all ranks report.
func (m *messenger) fail(cause error) error {
	m.comm.drv.Abort(cause)
	m.view.Wake()
	return cmp.Or(m.comm.drv.Err(), cause)
}

func (m *messenger) isGone(rank int) bool {
	return m.view.Status(rank) != health.Alive || m.hasClosed(rank)
}

func (m *messenger) hasClosed(rank int) bool {
	return m.view.IsLeaving(rank) || m.view.Note(rank, closedNote) != nil
}

// goneSender returns the rank whose going leaves a receive from the peer without hope. For any
// rank that is one that was lost, or else the last of all others to close.
func (m *messenger) goneSender(peer int) (rank int, gone bool) {
	if peer != AnyRank {
		return peer, m.isGone(peer)
	}
	others := 0
	for other := range m.view.Size() {
		switch {
		case other == m.view.Rank() || !m.isGone(other):
		case !m.hasClosed(other):
			return other, true
		default:
			rank, others = other, others+1
		}
	}
	return rank, others > 0 && others == m.view.Size()-1
}

// endIfOrphaned loses no message: a send succeeds only once this rank has it, and then it has matched.
func (m *messenger) endIfOrphaned(r *Request) {
	rank, gone := m.goneSender(r.Peer())
	if done, _ := r.outcome(); !gone || done {
		return
	}
	if !r.isSend {
		r.orphaned.Store(true)
		if r.receiving.Cancel() {
			return
		}
	}
	if m.view.Status(rank) == health.Silent { // the engine would take longer to give up on it
		_ = m.fail(m.view.Explain(rank))
	}
}

// explainLoss fails only the request if its peer has closed in good order, since other ranks may still be at work.
func (m *messenger) explainLoss(peer int, outcome error) error {
	rank, gone := peer, false
	wait.AtMost(causeTimeout, func() bool {
		rank, gone = m.goneSender(peer)
		return gone || m.comm.drv.Err() != nil
	})
	switch {
	case m.comm.drv.Err() != nil:
		return m.comm.drv.Err()
	case gone && m.view.Status(rank) == health.Alive:
		return m.view.Blame(rank, errClosedForMessages)
	case gone && m.hasClosed(rank):
		return m.view.Explain(rank)
	case gone:
		return m.fail(m.view.Explain(rank))
	case peer == AnyRank:
		return m.fail(outcome)
	default:
		return m.fail(m.view.Blame(peer, outcome))
	}
}

// messageWait says which request a rank is waiting for.
type messageWait struct {
	Peer    int    `json:"peer"`
	Request string `json:"request"`
}

func (m *messenger) answerAwaited(about int, _ json.RawMessage) any {
	r := m.awaited.Load()
	if about != m.view.Rank() || r == nil {
		return nil
	}
	if done, _ := r.outcome(); done {
		return nil
	}
	return messageWait{r.Peer(), r.String()}
}

// blame follows the ranks that wait for each other's messages to the one that waits for none.
func (m *messenger) blame(r *Request, cause error) error {
	cause = cmp.Or(cause, errNoCause)
	if r.Peer() == AnyRank {
		return fmt.Errorf("gave up its %s: %w", r, cause)
	}
	ctx, cancel := context.WithTimeout(context.Background(), blameTimeout)
	defer cancel()
	chain, last := []int{m.view.Rank()}, messageWait{r.Peer(), r.String()}
	for !slices.Contains(chain, last.Peer) {
		var next messageWait
		if m.view.Ask(ctx, last.Peer, awaitedHandler, struct{}{}, &next) != nil || next.Peer < 0 || next.Peer >= m.view.Size() {
			return m.view.Blame(last.Peer, fmt.Errorf("has not matched rank %d's %s, and rank %d gave up: %w", chain[len(chain)-1], last.Request, chain[0], cause))
		}
		chain, last = append(chain, last.Peer), next
	}
	return m.view.Blame(chain[len(chain)-1], fmt.Errorf("is in a deadlock with its %s, and rank %d gave up: %w", last.Request, chain[0], cause))
}
