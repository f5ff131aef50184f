package recorder

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cluster/health"
)

// Capture is Queue for calls that run only records into a graph. They have ended when it returns.
func (r *Recorder) Capture(ctx context.Context, t *Ticket, calls []driver.Call, run func() error) error {
	if err := r.beginInTurn(ctx, t, calls, captured); err != nil {
		return err
	}
	defer r.endTurn()
	err := r.finishMatch(t, run())
	if err == nil || r.isRefusal(err) {
		r.end(t.first, t.last)
	}
	return err
}

// Replay is Queue for the calls of a graph, which run launches.
func (r *Recorder) Replay(ctx context.Context, t *Ticket, calls []driver.Call, stream *device.Stream, run func() error) error {
	return r.queue(ctx, t, calls, stream, nil, onStream|replayed, run)
}

// unseen counts the calls in graphs that another library replays. Those are in no log, so any of
// them may be waiting at any time. mu is a leaf lock.
type unseen struct {
	mu          sync.Mutex
	collectives int
	messages    map[int]int // by peer

	missed time.Duration // how long a rank that they need has been gone; the watcher's own
}

// CountUnseen adds such calls, or with a change of -1 takes them away.
func (r *Recorder) CountUnseen(calls []driver.Call, change int) {
	u := &r.unseen
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.messages == nil {
		u.messages = map[int]int{}
	}
	for i := range calls {
		if call := &calls[i]; call.Kind == driver.Send || call.Kind == driver.Recv {
			u.messages[call.Peer] += change
		} else {
			u.collectives += change
		}
	}
}

func (u *unseen) need(peer int) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.collectives > 0 || u.messages[peer] > 0
}

// checkUnseen fails the communicator for a rank that is gone, once the replays in which it has done its part have had time to finish.
func (r *Recorder) checkUnseen(step time.Duration) {
	u := &r.unseen
	isMissed := func(peer int) bool { return peer != r.rank && r.isGone(peer) && u.need(peer) }
	for _, peers := range [...][]int{r.memory.local, r.view.Suspects()} {
		if i := slices.IndexFunc(peers, isMissed); i >= 0 {
			u.missed += step
			if peer := peers[i]; u.missed >= remoteGrace {
				r.monitor.examining.Try(func() { r.abortFor(peer) })
			}
			return
		}
	}
	u.missed = 0
}

func (r *Recorder) isGone(peer int) bool {
	if r.view.Status(peer) != health.Alive {
		return true
	}
	if l := r.memory.log(peer); l != nil {
		return l.closing.Load()
	}
	return r.cachedClosingReport(peer) != nil
}
