package p2p

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/halyard/halyard/p2p/internal/transport"
)

// The suite is the same on a machine with NICs, and does not use them.
func init() {
	if os.Getenv("HALYARD_NIC") != "rxe0" {
		sysfs = "/nowhere"
	}
}

// InventMachine has engines read that sysfs, for the length of the test.
func InventMachine(t *testing.T, root string) { swap(t, &sysfs, root) }

// SetStuckTimeout holds for the length of the test.
func SetStuckTimeout(t *testing.T, timeout time.Duration) { swap(t, &stuckTimeout, timeout) }

func swap[T any](t *testing.T, variable *T, value T) {
	before := *variable
	*variable = value
	t.Cleanup(func() { *variable = before })
}

// SetFirstGrace holds for the length of the test.
func SetFirstGrace(t *testing.T, grace time.Duration) { swap(t, &firstGrace, grace) }

// SetMaxUnconfirmed holds for the length of the test.
func SetMaxUnconfirmed(t *testing.T, limit time.Duration) { swap(t, &maxUnconfirmed, limit) }

// Mute does to the peer's lane what a blocking receive does.
func Mute(p *Peer) {
	if l := p.inbound.Load(); l != nil {
		l.in.turn.Lock()
		defer l.in.turn.Unlock()
		l.mute()
	}
}

// Stall keeps the engine from reading its connections, until resume or the end of the test.
func Stall(t *testing.T, e *Engine) (resume func()) {
	var lanes []*lane
	for _, l := range e.listLinks() {
		lanes = append(lanes, l.express(), &l.lanes[transport.Bulk])
	}
	return stall(t, lanes...)
}

// StallMessages is Stall for the lane of the peer's messages alone.
func StallMessages(t *testing.T, p *Peer) (resume func()) { return stall(t, p.link.Load().express()) }

func stall(t *testing.T, lanes ...*lane) (resume func()) {
	for _, l := range lanes {
		l.in.turn.Lock()
	}
	resume = sync.OnceFunc(func() {
		for _, l := range lanes {
			l.in.turn.Unlock()
		}
	})
	t.Cleanup(resume)
	return resume
}

// BytesByLane returns what the engine has read on each of its lanes.
func BytesByLane(e *Engine) (counts []uint64) {
	for _, l := range e.listLinks() {
		for i := range l.lanes {
			counts = append(counts, l.lanes[i].in.bytesRead.Load())
		}
	}
	return counts
}

// HasStripes reports whether the extra link to the peer is up.
func HasStripes(p *Peer) bool { return p.stripes.extra.Load() != nil }

// CutStripes ends the extra link, and no other.
func CutStripes(p *Peer) { p.stripes.extra.Load().conn.Interrupt() }

// StripeSize is the size of a striped transfer's frames.
var StripeSize = stripeSize
