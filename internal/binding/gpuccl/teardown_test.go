//go:build cgo && gpu

package gpuccl_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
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

func TestAnAbortLeaksNoWindowInAnyVersion(t *testing.T) {
	for _, version := range []int{22703, 22803, 22807, 22903, 22907} {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			if !testutil.Apart(t, nccl.version(version)) {
				return
			}
			for _, m := range []mode{nccl, ncclBlocking} {
				t.Run(string(m), func(t *testing.T) {
					r := newRig(t, m, 0, 1)
					comms := r.connect()
					closed := openWindows(t, comms, memAlloc(t, comms, room), 0, room)
					openWindows(t, comms, memAlloc(t, comms, room), 0, room)
					require.NoError(t, closed[0].Close())
					waits := r.waitsBehind(comms[0])
					r.Trace()
					comms[1].Abort(errors.New("enough"))
					r.requireAborted(waits, "enough")
					assert.Zero(t, r.Live()["window"])
					assert.Equal(t, version < 22907, r.count("CommWindowDeregister") == 3)
				})
			}
		})
	}
}

func TestAWindowThatIsMadeAsItsCallGivesUpDoesNotLeak(t *testing.T) {
	if testutil.Apart(t, nccl.version(22809)) {
		cancelWindows(t, nccl)
	}
}

// A revoke would let later replays spin, and the abort after it would not wait for the graph.
func TestACommunicatorInAGraphIsNotRevoked(t *testing.T) {
	if !testutil.Apart(t, nccl.version(22809)) {
		return
	}
	r := &rig{Simulator: testutil.Must(sim.Control(nccl.library()))(t), mode: nccl, t: t, groups: testutil.Groups(t, 2)} // its window leaks
	for index := range r.groups {
		r.devices = append(r.devices, testutil.Made(device.Open(r.backend(), index, device.Options{}))(t))
	}
	comms := r.connect()
	require.NoError(t, openWindows(t, comms, memAlloc(t, comms, room), 0, room)[1].Close())
	stream, span := r.stream(0), r.alloc(0, 8)
	r.Trace()
	graph, err := r.Capture(stream, sim.Global, func() error { return sum(t.Context(), comms[0], span, stream) })
	require.NoError(t, err)
	comms[1].Abort(errors.New("enough"))
	until(func() bool { return r.count("CommAbort")+r.count("CommRevoke") >= 2 })
	require.Zero(t, r.count("CommRevoke"))
	require.NoError(t, errors.Join(graph.Launch(stream), graph.Close()))
	r.requireAborted(nil, "")
	assert.Empty(t, r.Violations())
}

func TestAStreamClosesAfterAFailureWithinItsCapture(t *testing.T) {
	if !testutil.Apart(t, "HALYARD_SIM_CCL_DELAY=50000") {
		return
	}
	r := newRig(t, nccl, 0, 1)
	comms, stream, span := r.connect(), r.stream(0), r.alloc(0, 8)
	require.NoError(t, errors.Join(stream.BeginCapture(), sum(t.Context(), comms[0], span, stream)))
	context.AfterFunc(r.endingAfter(1, "AllReduce"), func() { comms[1].Abort(errors.New("enough")) })
	until(func() bool { return sum(t.Context(), comms[0], span, stream) != nil })
	require.NoError(t, stream.Close())
	r.requireAborted(nil, "")
}

// onEveryThread runs the step on each idle thread, one at a time.
func onEveryThread(t *testing.T, step func() error) {
	threads := len(testutil.Must(os.ReadDir("/proc/self/task"))(t))
	var locked sync.WaitGroup
	var turn sync.Mutex
	locked.Add(threads)
	testutil.All(t, threads, func(int) error {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		locked.Done()
		locked.Wait()
		turn.Lock()
		defer turn.Unlock()
		return step()
	})
}

func TestAFailedSetUpOrEndLeavesNoGroupOpenInAThread(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		r.groups = testutil.Groups(t, 1)
		survivor, stream, memory := r.connect()[0], r.stream(0), r.alloc(0, 2*room)
		setUp := map[bool]string{false: "CommInitRankConfig", true: "CommInitRank"}[r.blocks()]
		for _, call := range []string{setUp, "CommDestroy", "CommAbort"} {
			r.FailOnce(systemError, r.library()+call)
			c, err := ccl.New(t.Context(), r.groups[0], r.devices[0], r.options())
			if err == nil {
				if call == "CommAbort" {
					c.Abort(nil)
				}
				err = c.Close()
				require.NoError(t, c.Close())
			}
			require.ErrorContains(t, err, call+" failed")
			onEveryThread(t, func() error {
				return verify(t.Context(), survivor, stream, memory.Slice(0, room), memory.Slice(room, room), allReduce(ccl.Int32, ccl.Sum))
			})
		}
	})
}

// sendAndExit has rank 1 receive only once rank 0 has gone without Close.
func sendAndExit(ctx context.Context, p *process) error {
	c, err := p.newComm(ctx)
	if err != nil {
		return err
	}
	for round := 0; round < 2 && err == nil; round++ {
		if c.Rank() == 0 {
			err = ccl.Send(ctx, c, []int32{7}, 1)
			continue
		}
		if round == 1 {
			until(func() bool { return p.group.Barrier(ctx) != nil })
			time.Sleep(50 * time.Millisecond) // its descriptors close before it is gone
		}
		err = ccl.Recv(ctx, c, []int32{0}, 0)
	}
	fmt.Println(errors.Is(err, errs.ErrPeerLost), err)
	os.Exit(0)
	return nil
}

func TestAMessageThatDiesWithItsSenderFailsItsReceiver(t *testing.T) {
	ranks := testutil.StartJob(t, "send-and-exit", 2, nccl.variable(), "NCCL_SHM_DISABLE=1")
	assert.Equal(t, "false <nil>", ranks[0].Finish(0))
	assert.Regexp(t, "^true .*rank 0: died", ranks[1].Finish(0))
}

func TestCloseIsBusyUntilAMessageIsReceivedOrAborted(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		r.devices[0] = testutil.Made(device.Open(r.backend(), 7, device.Options{CloseTimeout: 200 * time.Millisecond}))(t)
		comms := r.connect()
		all(t, comms, func(c *ccl.Comm) error { return verifyOnDevice(t.Context(), c, everyCollective()...) })
		require.NoError(t, ccl.Send(t.Context(), comms[0], []int32{7}, 1))
		testutil.Refused(t, comms[0].Close(), errs.ErrBusy, "rank 1 has yet to finish")
		comms[0].Abort(errors.New("enough"))
		require.Eventually(t, func() bool { return comms[0].Close() == nil }, time.Minute, time.Millisecond)
		testutil.Refused(t, ccl.Recv(t.Context(), comms[1], []int32{0}, 0), errs.ErrAborted, "enough")
	})
}
