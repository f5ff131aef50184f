package recorder_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/verify/workload"
)

// slowness is more than the grace that calls get after a death.
const slowness = 1300 * time.Millisecond

// exitAfterCall makes the call that CALL names. Rank 2 is late for it.
func exitAfterCall(ctx context.Context, m *member) (err error) {
	if m.number == 2 {
		time.Sleep(slowness)
	}
	name := os.Getenv("CALL")
	if collective, found := workload.Named(name); found {
		trial := workload.Trial{Collective: collective, Type: ccl.Int32, Count: 1000}
		if name == "reduce" || name == "gather" {
			trial.Root = 2
		}
		return m.verify(ctx, trial)
	}
	switch {
	case name == "barrier":
		err = m.Comm.Barrier(ctx, m.on)
	case name == "send" && m.number == 0, name == "recv" && m.number == 2:
		err = m.send(ctx, 8, 2-m.number)
	case m.number != 1:
		err = m.recv(ctx, 8, 2-m.number)
	}
	return m.finish(ctx, err)
}

func TestARankMayExitRightAfterItsCall(t *testing.T) {
	names := []string{"sendrecv", "broadcast"}
	if !testing.Short() {
		names = []string{"send", "recv", "barrier"}
		for _, collective := range workload.Collectives {
			names = append(names, collective.String())
		}
	}
	forWays(t, func(t *testing.T, s setup, queued bool) {
		for _, name := range names {
			t.Run(name, func(t *testing.T) {
				for _, p := range s.startProcesses(t, "exit", 3, queued, "CALL="+name) {
					assert.Empty(t, p.Finish(0))
				}
			})
		}
	})
}

func loop(ctx context.Context, m *member) (err error) {
	for round := 0; err == nil; round++ {
		err = m.finish(ctx, cmp.Or(m.sum(ctx, 1), m.sum(ctx, 50_000)))
		if round == 1 {
			fmt.Println("running")
		}
	}
	return cmp.Or(m.close(), err)
}

func TestARankThatIsKilledInACallIsNamedByAll(t *testing.T) {
	forWays(t, func(t *testing.T, s setup, queued bool) {
		victim := map[bool]int{false: 0, true: 2}[queued]
		ranks := s.startProcesses(t, "loop", 4, queued)
		for _, p := range ranks {
			require.Equal(t, "running", p.Line())
		}
		ranks[victim].Signal(syscall.SIGKILL)
		for rank, p := range ranks {
			if rank != victim {
				output := p.Finish(1)
				assert.Contains(t, output, fmt.Sprintf("aborted: rank %d: died", victim))
				assert.Contains(t, output, where(t, ranks[victim].Process.Pid))
			}
		}
	})
}

// awaitSuspended has rank 0 stop itself, and the others wait for it until the watchdog ends that.
func awaitSuspended(ctx context.Context, m *member) error {
	if err := m.Job.Barrier(ctx); err != nil {
		return err
	}
	if m.number == 0 {
		time.Sleep(straggle) // it has passed on the barrier's result by then
		err := syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		time.Sleep(patience) // the signal takes a moment
		return err
	}
	return m.finish(ctx, m.sum(ctx, 1))
}

func TestTheWatchdogNamesASuspendedRank(t *testing.T) {
	forWays(t, func(t *testing.T, s setup, queued bool) {
		ranks := s.startProcesses(t, "await", 3, queued, "HALYARD_WATCHDOG= 2S\r")
		for _, p := range ranks[1:] {
			output := p.Finish(1)
			assert.Regexp(t, "aborted: rank 0: .*suspended.*watchdog", output)
			assert.Contains(t, output, where(t, ranks[0].Process.Pid))
			if !s.apart { // there, no other rank can read its log
				assert.Contains(t, output, lastWarmUp)
			}
		}
	})
}
