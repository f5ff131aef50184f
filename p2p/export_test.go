package p2p

import (
	"os"
	"testing"
	"time"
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
