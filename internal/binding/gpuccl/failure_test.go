//go:build cgo && gpu

package gpuccl_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

const (
	victim       = 1
	deathNoticed = 2 * time.Second
)

// outlive says "ready" when all ranks but the victim are about to wait for it at the
// point that POINT names, then how the wait ended, and then what is left after Close.
func outlive(ctx context.Context, p *process) (err error) {
	buffer, allocErr := p.device.Alloc(device.ShareableMemory, room)
	stream, streamErr := p.device.NewStream()
	event, err := p.device.NewEvent(device.EventOptions{})
	if err := errors.Join(allocErr, streamErr, err); err != nil {
		return err
	}
	point, span := os.Getenv("POINT"), buffer.Span()
	var c *ccl.Comm
	if point != "set-up" {
		c, err = p.newComm(ctx)
		if err == nil && point != "first-call" {
			err = c.Barrier(ctx, nil)
		}
	}
	enqueue := func() error {
		// The victim's collective is queued too, but never comes to run.
		if p.group.Rank() == victim {
			err = stream.HostFunc(func(context.Context) error { select {} })
		}
		return errors.Join(err, sum(ctx, c, span, stream), stream.Record(event))
	}
	if err == nil && slices.Contains([]string{"stream", "event", "watcher", "free"}, point) {
		err = enqueue()
	}
	if err := errors.Join(err, p.group.Barrier(ctx)); err != nil {
		return err
	}
	if p.group.Rank() == victim && point == "set-up" {
		go func() { _, _ = p.newComm(ctx) }() // the library keeps it in progress until the kill
		until(func() bool { return p.Live()["communicator"] > 0 })
	}
	fmt.Println("ready")
	if p.group.Rank() == victim {
		time.Sleep(time.Hour)
	}
	switch point {
	case "set-up":
		_, err = p.newComm(ctx)
	case "first-call", "call":
		err = sum(ctx, c, span, nil)
	case "receive":
		err = c.Recv(ctx, span, ccl.Uint8, victim, nil)
	case "window":
		_, err = c.WindowRegister(ctx, span, ccl.WindowOptions{})
	case "stream":
		err = stream.Wait(ctx)
	case "event":
		err = event.Wait(ctx)
	case "free":
		err = cmp.Or(allocateAndFree(p.device), stream.Wait(ctx))
	case "watcher":
		until(func() bool { return p.Live()["communicator"] == 0 })
		err = stream.Err()
	}
	fmt.Println(errors.Is(err, errs.ErrPeerLost), err)
	err = nil
	if c != nil {
		err = c.Close()
	}
	err = errors.Join(err, event.Close(), stream.Close(), buffer.Close(), p.device.Close())
	fmt.Println(p.Live())
	return err
}

func until(condition func() bool) {
	for !condition() {
		time.Sleep(time.Millisecond)
	}
}

func TestAKilledRankEndsTheOthersWaits(t *testing.T) {
	for _, m := range modes {
		for _, point := range []string{"set-up", "first-call", "call", "receive", "window", "stream", "event", "watcher", "free"} {
			if point == "set-up" && m.blocks() {
				continue // see TestABlockingSetUpThatIsAbandonedReturns
			}
			t.Run(string(m)+" "+point, func(t *testing.T) {
				env := []string{m.variable(), "POINT=" + point}
				if point == "set-up" {
					env = append(env, "HALYARD_SIM_CCL_DELAY=600000000")
				}
				ranks := testutil.StartJob(t, "outlive", 3, env...)
				for _, p := range ranks {
					require.Equal(t, "ready", p.Line())
				}
				time.Sleep(50 * time.Millisecond) // the outcome is the same if they are not waiting yet
				ranks[victim].Signal(syscall.SIGKILL)
				killed, others := time.Now(), slices.Delete(ranks, victim, victim+1)
				for _, p := range others {
					assert.Regexp(t, `^true .*rank 1`, p.Line())
				}
				assert.Less(t, time.Since(killed), deathNoticed)
				t.Log(time.Since(killed))
				for _, p := range others {
					assert.Equal(t, "map[]", p.Finish(0))
				}
			})
		}
	}
}

// endingAfter returns a context that ends once the library has had so many more calls of that name.
func (r *rig) endingAfter(calls int, name string) context.Context {
	ctx, cancel := context.WithCancel(r.t.Context())
	r.Trace()
	go func() {
		defer cancel()
		until(func() bool { return ctx.Err() != nil || r.count(name) >= calls })
	}()
	return ctx
}

// waitsBehind queues a collective on the rank, and returns every way to learn of its end.
func (r *rig) waitsBehind(c *ccl.Comm) []func(context.Context) error {
	stream, follower := r.stream(c.Rank()), r.stream(c.Rank())
	event := testutil.Made(c.Device().NewEvent(device.EventOptions{}))(r.t)
	require.NoError(r.t, errors.Join(sum(r.t.Context(), c, r.alloc(c.Rank(), 8), stream), stream.Record(event), follower.WaitEvent(event)))
	return []func(context.Context) error{follower.Wait, event.Wait, stream.Wait}
}

// After an abort the library's kernels end, and its streams report nothing amiss.
func (r *rig) requireAborted(waits []func(context.Context) error, text string) {
	require.Eventually(r.t, func() bool { return r.Live()["communicator"] == 0 }, time.Minute, time.Millisecond, "no call was waiting")
	for _, wait := range waits {
		testutil.Refused(r.t, wait(r.t.Context()), errs.ErrAborted, text)
	}
}

func TestAnAbortReachesEveryWait(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		waits := r.waitsBehind(comms[0])
		comms[2].Abort(errors.New("enough"))
		r.requireAborted(waits, "rank 2: enough")
		assert.Contains(t, testutil.SameError(t, each(comms, func(c *ccl.Comm) error { return c.Barrier(t.Context(), nil) }), errs.ErrAborted), "enough")
		requireUsable(t, r.connect())
	})
}

func TestAnAsynchronousErrorAborts(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		waits := r.waitsBehind(comms[0])
		r.FailAsynchronously(remoteError)
		r.requireAborted(waits, "failed in the background: async_error: a planned failure (error 6) ("+r.library()+"RemoteError")
		require.ErrorIs(t, comms[1].Err(), errs.ErrPeerLost)
	})
}

func TestTheLibraryNeverSeesCallsThatDiffer(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		before := r.count("AllReduce")
		failures := each(comms, func(c *ccl.Comm) error {
			values := make([]int32, 1+c.Rank())
			return ccl.AllReduce(t.Context(), c, values, values, ccl.Sum)
		})
		assert.Contains(t, testutil.SameError(t, failures, errs.ErrInvalidArgument), "AllReduce of 2 int32 by sum on rank 1")
		assert.LessOrEqual(t, r.count("AllReduce")-before, 1)
	})
}

// The library waits for the other ranks within the first call, even on a stream.
func TestACallThatWaitsInsideTheLibraryCanBeCancelled(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		stream, span := r.stream(0), r.alloc(0, 8)
		ctx := r.endingAfter(1, "Send")
		require.ErrorIs(t, comms[0].Send(ctx, span, ccl.Uint8, 1, stream), context.Canceled)
		r.requireAborted([]func(context.Context) error{stream.Wait}, "rank 1: is behind")
	})
}

func TestASetUpThatIsInProgressCanBeCancelled(t *testing.T) {
	if !testutil.Apart(t, "HALYARD_SIM_CCL_DELAY=600000000") {
		return
	}
	r := newRig(t, nccl, 0, 1, 2)
	_, failures := r.try(r.endingAfter(3, "CommInitRankConfig"))
	for _, err := range failures {
		require.ErrorIs(t, err, context.Canceled)
	}
}

func TestMemoryStaysUntilAnAbortedKernelHasEnded(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		r.devices[0] = testutil.Made(device.Open(r.backend(), 7, device.Options{CloseTimeout: 200 * time.Millisecond}))(t)
		comms := r.connect()
		buffer, stream := testutil.Made(r.devices[0].Alloc(device.DeviceMemory, 8))(t), r.stream(0)
		release := hold(t, stream)
		require.NoError(t, sum(t.Context(), comms[0], buffer.Span(), stream))
		require.ErrorIs(t, comms[0].Close(), errs.ErrBusy)
		comms[0].Abort(nil)
		require.ErrorIs(t, stream.Wait(t.Context()), errs.ErrAborted)
		require.ErrorIs(t, buffer.Close(), errs.ErrBusy)
		require.ErrorIs(t, comms[0].Close(), errs.ErrBusy)
		release()
		for _, object := range []interface{ Close() error }{buffer, comms[0], stream} {
			require.Eventually(t, func() bool { return object.Close() == nil }, time.Minute, time.Millisecond)
		}
	})
}

func TestALostDeviceAbortsAllRanks(t *testing.T) {
	for _, m := range modes {
		t.Run(string(m), func(t *testing.T) {
			if !testutil.Apart(t) {
				return
			}
			simulator, err := sim.Control(m.library())
			require.NoError(t, err)
			ranks := &rig{Simulator: simulator, mode: m, t: t, groups: testutil.Groups(t, 2)}
			for index := range ranks.groups {
				dev, err := device.Open(m.backend(), index, device.Options{})
				require.NoError(t, err)
				ranks.devices = append(ranks.devices, dev)
			}
			comms, failures := ranks.try(t.Context())
			require.NoError(t, errors.Join(failures...))
			ranks.FailOnce(illegalAddress, m.library()+"AllReduce")
			testutil.SameError(t, each(comms, func(c *ccl.Comm) error { return c.Barrier(t.Context(), nil) }), errs.ErrAborted)
			ranks.requireAborted(nil, "")
			for _, c := range comms {
				assert.NotErrorIs(t, c.Close(), errs.ErrBusy)
			}
			clear(comms) // what the lost device held cannot be freed
		})
	}
}

// A blocking set-up has no handle to abort, so the ranks that are inside the library stay there.
func TestABlockingSetUpThatIsAbandonedReturns(t *testing.T) {
	for _, m := range []mode{ncclBlocking, mccl} {
		t.Run(string(m), func(t *testing.T) {
			ranks := testutil.StartJob(t, "abandon", 3, m.variable())
			result := ranks[victim].Line()
			assert.Contains(t, result, "rank 1: "+m.library()+"CommInitRank failed")
			assert.Equal(t, "0 left", ranks[victim].Finish(0))
			for _, p := range slices.Delete(ranks, victim, victim+1) {
				assert.Equal(t, []string{result, "1 left"}, strings.Split(p.Finish(0), "\n"))
			}
		})
	}
}

func abandon(ctx context.Context, p *process) error {
	if p.group.Rank() == victim {
		p.FailOnce(systemError, p.library()+"CommInitRank")
	}
	fmt.Println(testutil.Failure(p.newComm(ctx)))
	until(func() bool { return p.group.Rank() == victim || p.Live()["communicator"] > 0 })
	fmt.Println(p.Live()["communicator"], "left")
	c, err := p.newComm(ctx)
	if err != nil {
		return err
	}
	return errors.Join(verifyOnDevice(ctx, c, allReduce(ccl.Int32, ccl.Sum)), c.Close())
}

func TestARankThatDiesWhileAllAreClosingHoldsUpNobody(t *testing.T) {
	name, ranks := rand.Text(), make([]*testutil.Process, 3)
	for rank := range ranks {
		env := append(testutil.Place(name, rank, len(ranks)), nccl.variable())
		if rank == victim {
			env = append(env, "HALYARD_SIM_CCL_DELAY=300000")
		}
		ranks[rank] = testutil.Start(t, "leave", env)
	}
	for _, p := range slices.Delete(ranks, victim, victim+1) {
		assert.Equal(t, "0 left", p.Finish(0))
	}
}

// leave kills the victim while its finalize is in progress.
func leave(ctx context.Context, p *process) error {
	c, err := p.newComm(ctx)
	if err != nil {
		return err
	}
	p.Trace()
	if p.group.Rank() == victim {
		go func() {
			until(func() bool { return slices.Contains(p.Calls(), "ncclCommFinalize") })
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}()
	}
	err = c.Close()
	fmt.Println(p.Live()["communicator"], "left")
	return err
}

// The library's abort waits for the kernel that is held back, as the real one may for good.
func TestACallInProgressDoesNotWaitForTheAbortToEnd(t *testing.T) {
	r := newRig(t, nccl, 0, 1)
	comms := r.connect()
	stream, span := r.stream(0), r.alloc(0, 8)
	defer hold(t, stream)()
	require.NoError(t, sum(t.Context(), comms[0], span, stream))
	sending := r.endingAfter(1, "Send")
	context.AfterFunc(sending, func() { comms[0].Abort(errors.New("enough")) })
	testutil.Refused(t, comms[0].Send(t.Context(), span, ccl.Uint8, 1, stream), errs.ErrAborted, "enough")
}

func TestOlderLibrariesAreCalledOnOneThread(t *testing.T) {
	for name, m := range map[string]mode{"NCCL_COMM_BLOCKING=": nccl, "NCCL_COMM_BLOCKING=0": ncclBlocking} {
		t.Run(string(m), func(t *testing.T) {
			if !testutil.Apart(t, nccl.version(22602), name) {
				return
			}
			r := newRig(t, m, 2, 0, 1)
			comms := r.connect()
			all(t, comms, func(c *ccl.Comm) error {
				runtime.LockOSThread() // so that no two ranks share one
				defer runtime.UnlockOSThread()
				return errors.Join(verifyOnDevice(t.Context(), c, everyCollective()...), closed(c.Register(r.alloc(c.Rank(), 8))))
			})
			closeTogether(t, comms)
			comms = r.connect()
			waits := r.waitsBehind(comms[0])
			comms[2].Abort(errors.New("enough"))
			r.requireAborted(waits, "rank 2: enough")
		})
	}
}
