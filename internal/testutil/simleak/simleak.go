// Package simleak checks for leaks in a process whose peers are killed at any moment. It allows
// for what a vendor's blocking set-up keeps once a rank has abandoned it, and for nothing else.
package simleak

import (
	"maps"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

// Baseline is what a process holds while it is in no job.
type Baseline struct {
	simulators map[string]*sim.Simulator
	held       testutil.Holdings
}

// Take loads the simulated backends, which is for good. Garbage is then collected only on
// request or if memory runs short, since the collector would close a leaked os.File and hide it.
func Take(tb testing.TB, backends ...string) *Baseline {
	tb.Helper()
	b := &Baseline{simulators: map[string]*sim.Simulator{}}
	for _, backend := range backends {
		testutil.Must(device.List(backend))(tb)
		b.simulators[backend] = testutil.Must(sim.Control(backend))(tb)
		ccl.Libraries()
	}
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(1 << 30)
	b.held = testutil.Held(tb)
	return b
}

// Require waits for the process to come back to the baseline, and returns how many set-ups are blocked.
func (b *Baseline) Require(tb testing.TB) (blocked int) {
	tb.Helper()
	var held testutil.Holdings
	var live map[string]int
	// A goroutine counts for a moment after it is done, and a blocked set-up opens and closes a socket.
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		held, live, blocked = b.beyondBlocked(tb)
		if held == b.held && len(live) == 0 {
			break
		}
	}
	require.Equal(tb, b.held, held, "beyond %d blocked set-ups", blocked)
	require.Empty(tb, live, "beyond %d blocked set-ups", blocked)
	for _, s := range b.simulators {
		assert.Empty(tb, s.Violations())
	}
	return blocked
}

func (b *Baseline) beyondBlocked(tb testing.TB) (held testutil.Holdings, live map[string]int, blocked int) {
	tb.Helper()
	held, live = testutil.Held(tb), map[string]int{}
	// A goroutine does not tell whose set-up it is blocked in, so those backends are counted together.
	const blocking = "blocking backends' "
	anyBlocks := false
	for backend, s := range b.simulators {
		owner := backend + " "
		if s.SetUpMayBlock() {
			owner, anyBlocks = blocking, true
			descriptors, mappings := s.Joining()
			held.Descriptors -= descriptors
			held.SharedMappings -= mappings
		}
		for kind, count := range s.Live() {
			live[owner+kind] += count
		}
	}
	if anyBlocks {
		blocked = blockedSetUps()
		held.Goroutines -= blocked
		for _, kind := range []string{"communicator", "stream", "event"} {
			live[blocking+kind] -= blocked
		}
	}
	maps.DeleteFunc(live, func(_ string, count int) bool { return count == 0 })
	return held, live, blocked
}

func blockedSetUps() int {
	stacks := make([]byte, 256<<10)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "._Cfunc_hy_ccl_init(")
}
