//go:build cgo && (cuda || maca)

package gpuccl

import (
	"context"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/wait"
	"github.com/halyard/halyard/symmem"
)

const (
	// deathGrace lets a wait finish whose last peer has done its part and exited without Close.
	deathGrace = 100 * time.Millisecond
	// leavingGrace is how long a rank that closes looks whether all the others do too.
	leavingGrace = 100 * time.Millisecond
)

// board is the host memory in which ranks tell each other what the library does not.
// Its failure is the communicator's.
type board struct {
	*symmem.Memory
	posts   []*post
	tallies [][]tally // by rank and peer

	firstDeath time.Time
}

// post is what one rank says of itself. Its tallies follow it.
type post struct {
	collectives atomic.Uint64 // issued so far
	finalized   atomic.Bool   // its calls are done, and it makes no more
	quiet       atomic.Bool   // after a failure, its kernels have ended
	// Rank 0's two meetings serve all.
	leaving, flushed meeting
}

// tally counts the messages issued to and from one peer.
type tally struct{ sent, received atomic.Uint64 }

// meeting counts the ranks that have come to a step that all must take, or none.
type meeting struct{ arrivals atomic.Uint32 }

// apart is set in a meeting by a rank that waits no longer.
const apart = 1 << 31

func newBoard(ctx context.Context, config driver.Config, cpu *device.Device) (*board, error) {
	ranks, talliesAt := config.Group.Size(), int(unsafe.Sizeof(post{}))
	options := symmem.Options{Channels: 1, Multicast: symmem.MulticastOff, Logger: config.Logger}
	memory, err := symmem.Alloc(ctx, config.Group, cpu, talliesAt+ranks*int(unsafe.Sizeof(tally{})), options)
	if err != nil {
		return nil, err
	}
	b := &board{Memory: memory}
	for rank := range ranks { // a new memfd is all zeros
		base := memory.Peer(rank).UnsafePointer()
		b.posts, b.tallies = append(b.posts, (*post)(base)), append(b.tallies, unsafe.Slice((*tally)(unsafe.Add(base, talliesAt)), ranks))
	}
	return b, nil
}

func (b *board) own() *post { return b.posts[b.Rank()] }

// count notes a call that cannot finish without other ranks.
func (b *board) count(kind driver.Kind, peer int) {
	switch kind {
	case driver.Send:
		b.tallies[b.Rank()][peer].sent.Add(1)
	case driver.Recv:
		b.tallies[b.Rank()][peer].received.Add(1)
	default:
		b.own().collectives.Add(1)
	}
}

var errClosed = errs.New(errs.ErrPeerLost, "has closed the communicator")

// checkPeers fails if a rank has died, or has closed though this one still needs it.
// It is for one goroutine at a time.
func (b *board) checkPeers() error {
	for peer, post := range b.posts {
		lost := b.Lost(peer) // first, since a rank finalizes before it goes
		switch {
		case post.finalized.Load():
			if b.needs(peer) {
				return &errs.RankError{Rank: peer, Err: errClosed}
			}
		case lost == nil:
		case b.firstDeath.IsZero():
			b.firstDeath = time.Now()
		case time.Since(b.firstDeath) >= deathGrace:
			return lost
		}
	}
	return b.Err()
}

// needs reports whether this rank has issued a call that the peer has not matched.
func (b *board) needs(peer int) bool {
	ours, theirs := &b.tallies[b.Rank()][peer], &b.tallies[peer][b.Rank()]
	return b.own().collectives.Load() > b.posts[peer].collectives.Load() ||
		ours.sent.Load() > theirs.received.Load() || ours.received.Load() > theirs.sent.Load()
}

// allQuiet reports whether every rank's kernels have ended after a failure.
func (b *board) allQuiet() bool {
	for peer, post := range b.posts {
		if !post.quiet.Load() && b.Lost(peer) == nil {
			return false
		}
	}
	return true
}

// attend reports whether all ranks have come before any lost patience. Every rank
// that asks gets the same answer.
func (m *meeting) attend(ranks int, patience time.Duration) bool {
	all := uint32(ranks)
	m.arrivals.Add(1)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := wait.Poll(ctx, func() (bool, error) { return m.arrivals.Load() >= all, nil })
	for err != nil {
		if seen := m.arrivals.Load(); seen >= all || m.arrivals.CompareAndSwap(seen, seen|apart) {
			break
		}
	}
	return m.arrivals.Load() == all
}

// callOff is for a rank that will not attend.
func (m *meeting) callOff() { m.arrivals.Or(apart) }
