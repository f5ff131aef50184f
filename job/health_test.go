package job_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

var layouts = map[string][]string{"one machine": nil, "apart": {"APART=1"}}

// forkThenBarriers prints the id of a child that has all its descriptors.
func forkThenBarriers(ctx context.Context, g *job.Group) (err error) {
	child, errno := testutil.ForkSleeper()
	if errno != 0 {
		return errno
	}
	for fmt.Println(child); err == nil; {
		err = g.Barrier(ctx)
	}
	return err
}

func TestAForkedChildDoesNotHideItsParentsDeath(t *testing.T) {
	for name, env := range layouts {
		for _, victims := range [][]int{{0}, {2}, {0, 1}} {
			t.Run(fmt.Sprint(name, victims), func(t *testing.T) {
				ranks := testutil.StartJob(t, "forks", 4, append(env, "HALYARD_SILENCE=1h")...)
				for _, p := range ranks {
					child := testutil.Must(strconv.Atoi(p.Line()))(t)
					t.Cleanup(func() { require.NoError(t, syscall.Kill(child, syscall.SIGKILL)) })
				}
				for _, victim := range victims {
					ranks[victim].Signal(syscall.SIGKILL)
				}
				assert.Regexp(t, fmt.Sprintf(`rank %v: died`, victims), ranks[3].Finish(1))
			})
		}
	}
}

func TestASuspendedRankIsLostOnOneMachineAndLearnsOfItLater(t *testing.T) {
	t.Parallel()
	for _, victim := range []int{0, 2} {
		t.Run(strconv.Itoa(victim), func(t *testing.T) {
			t.Parallel()
			ranks := testutil.StartJob(t, "barriers", 3, "HALYARD_SILENCE=2s")
			for _, p := range ranks {
				require.Equal(t, "ready", p.Line())
			}
			ranks[victim].Signal(syscall.SIGSTOP)
			want := fmt.Sprintf(`rank %d: has been silent for 2s .*process %d\)`, victim, ranks[victim].Process.Pid)
			for _, rank := range []int{1, 2 - victim} {
				assert.Regexp(t, want, ranks[rank].Finish(1))
			}
			ranks[victim].Signal(syscall.SIGCONT)
			assert.Regexp(t, want, ranks[victim].Finish(1))
		})
	}
}

// busyThenBarrier keeps the only thread of rank 1 from every call for three times the limit of silence.
func busyThenBarrier(ctx context.Context, g *job.Group) error {
	runtime.GOMAXPROCS(1)
	for began := time.Now(); g.Rank() == 1 && time.Since(began) < 3*g.Silence(); {
		continue
	}
	return g.Barrier(ctx)
}

func TestABusyRankIsNotLost(t *testing.T) {
	t.Parallel()
	for _, p := range testutil.StartJob(t, "busy", 2, "HALYARD_SILENCE=1500ms") {
		assert.Empty(t, p.Finish(0))
	}
}

func barrierThenExit(ctx context.Context, g *job.Group) error {
	if err := g.Barrier(ctx); err != nil {
		return err
	}
	os.Exit(0)
	return nil
}

func TestARankMayExitRightAfterABarrier(t *testing.T) {
	for name, env := range layouts {
		t.Run(name, func(t *testing.T) {
			for range 15 {
				for _, p := range testutil.StartJob(t, "exits", 6, env...) {
					assert.Empty(t, p.Finish(0))
				}
			}
		})
	}
}

func TestGroupsShareTheJobsOneListener(t *testing.T) {
	testutil.NoLeaks(t)
	groups := testutil.JoinAll(t, job.Options{Size: 2, Apart: true})
	before := listeners(t)
	assert.Equal(t, 4, before, "one for other machines and one for this one, on each rank")
	subs := make([]*job.Group, 2)
	testutil.All(t, 2, func(rank int) (err error) {
		subs[rank], err = groups[rank].Split(t.Context(), 0, 0)
		return err
	})
	assert.Equal(t, before, listeners(t))
	testutil.All(t, 2, func(rank int) error { return subs[rank].Close() })
}

func listeners(t *testing.T) (count int) {
	for _, entry := range testutil.Must(os.ReadDir("/proc/self/fd"))(t) {
		fd := testutil.Must(strconv.Atoi(entry.Name()))(t)
		if listens, err := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_ACCEPTCONN); err == nil {
			count += listens
		}
	}
	return count
}

func TestAResultOnASlowLinkOutlastsRankZero(t *testing.T) {
	t.Parallel()
	const pieces, pieceSize, pause = 30, 1 << 10, 50 * time.Millisecond
	hub, data := testutil.FreeAddress(t), make([]byte, pieces*pieceSize)
	proxy := serve(t, func(near net.Conn) {
		far, err := net.Dial("tcp", hub)
		if err != nil {
			return // the rank tries again
		}
		var upward sync.WaitGroup
		upward.Go(func() { _, _ = io.Copy(far, struct{ io.Reader }{near}) })
		for piece := make([]byte, pieceSize); err == nil; time.Sleep(pause) {
			var n int
			n, err = far.Read(piece)
			_, _ = near.Write(piece[:n])
		}
		_, _ = near.Close(), far.Close()
		upward.Wait()
	})
	testutil.All(t, 2, func(rank int) error {
		g, err := job.Join(t.Context(), job.Options{Rank: rank, Size: 2, Address: []string{hub, proxy}[rank], Secret: "long enough to be a secret", Apart: true})
		if err != nil {
			return err
		}
		_, err = g.Broadcast(t.Context(), data, 0)
		return errors.Join(err, g.Close())
	})
}
