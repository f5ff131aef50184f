//go:build cgo && gpu

package hccl_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/workload"
)

const (
	internalError = 4
	outOfMemory   = 24
	// remoteError is in the simulator's own numbers, as asynchronous errors are.
	remoteError = 6
)

var errGivenUp = errors.New("given up")

func (r *rig) awaitCall(symbol string) {
	require.Eventually(r.t, func() bool { return slices.Contains(r.Calls(), symbol) }, time.Minute, time.Millisecond)
}

func TestAStuckKernelHoldsItsMemoryUntilItTimesOut(t *testing.T) {
	for _, way := range []string{"blocking", "on a stream"} {
		t.Run(way, func(t *testing.T) {
			r := newRig(t, 2)
			comms := r.comms()
			r.require(comms, sum)
			buffer := keep(t, testutil.Must(r.devices[0].Alloc(device.DeviceMemory, 4*sum.Count))(t))
			var stream *device.Stream
			if way != "blocking" {
				stream = keep(t, testutil.Must(r.devices[0].NewStream())(t))
			}
			r.Trace()
			result := make(chan error)
			go func() {
				err := comms[0].AllReduce(t.Context(), buffer.Span(), buffer.Span(), ccl.Float32, ccl.Sum, stream)
				if err == nil && stream != nil {
					err = stream.Wait(t.Context())
				}
				result <- err
			}()
			r.awaitCall("HcclAllReduce")
			comms[1].Abort(errGivenUp)
			requireBlamesRank1(t, <-result)

			err := comms[0].Close()
			testutil.Refused(t, err, errs.ErrBusy, "HCCL_EXEC_TIMEOUT")
			requireBlamesRank1(t, err)
			require.ErrorIs(t, buffer.Close(), errs.ErrBusy)
			closeInTheEnd(t, comms[1])
			r.require(r.comms(), sum)
			r.timeOut()
		})
	}
}

func TestAJobGoesOnBesideAHeldCommunicator(t *testing.T) {
	for name, recoverJob := range map[string]func(*halyard.Rank, context.Context) error{"Rebuild": (*halyard.Rank).Rebuild, "Shrink": (*halyard.Rank).Shrink} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2)
			before, held, comms := r.Live(), r.comms(), make([]*ccl.Comm, 2)
			r.require(held, sum)
			buffer := keep(t, testutil.Must(r.devices[0].Alloc(device.DeviceMemory, 4*sum.Count))(t))
			r.Trace()
			result := make(chan error)
			go func() {
				result <- held[0].AllReduce(t.Context(), buffer.Span(), buffer.Span(), ccl.Float32, ccl.Sum, nil)
			}()
			r.awaitCall("HcclAllReduce")
			held[1].Abort(errGivenUp)
			requireBlamesRank1(t, <-result)

			ranks := make([]*halyard.Rank, 2)
			testutil.All(t, 2, func(i int) error {
				ranks[i] = &halyard.Rank{Job: r.groups[i], Device: r.devices[i], Comm: held[i]}
				err := recoverJob(ranks[i], t.Context())
				comms[i] = ranks[i].Comm
				return err
			})
			r.require(comms, sum)
			require.ErrorIs(t, buffer.Close(), errs.ErrBusy)
			r.timeOut()
			closeInTheEnd(t, buffer)
			for _, rank := range ranks {
				closeInTheEnd(t, rank.Comm)
				keep(t, rank.Job)
			}
			require.Eventually(t, func() bool { return assert.ObjectsAreEqual(before, r.Live()) }, time.Minute, time.Millisecond, "nobody has closed it")
		})
	}
}

func TestACallThatWaitsToConnectIsLeftAndEnded(t *testing.T) {
	r := newRig(t, 2)
	comms := r.comms()
	ctx, cancel := context.WithCancel(t.Context())
	r.Trace()
	result := make(chan error)
	go func() { result <- comms[0].AllReduce(ctx, r.spans[0], r.spans[0], ccl.Float32, ccl.Sum, nil) }()
	r.awaitCall("HcclAllReduce")
	cancel()
	err := <-result
	require.ErrorIs(t, err, context.Canceled)
	requireBlamesRank1(t, err)
	closeInTheEnd(t, comms[0])
	r.require(r.comms(), sum)
}

func TestTheWatchdogComesBeforeHCCLsTimeout(t *testing.T) {
	r := newRig(t, 2)
	t.Setenv("HCCL_EXEC_TIMEOUT", "0.5")
	comms := r.comms()
	t.Setenv("HCCL_EXEC_TIMEOUT", "1836")
	err := comms[0].Barrier(t.Context(), nil)
	require.ErrorIs(t, err, errs.ErrAborted)
	requireBlamesRank1(t, err)
}

func TestAFailedSetUpFailsAllRanks(t *testing.T) {
	for _, symbol := range []string{"HcclGetRootInfo", "HcclCommInitRootInfo"} {
		t.Run(symbol, func(t *testing.T) {
			r := newRig(t, 2)
			before := r.Live()
			r.FailOnce(outOfMemory, symbol)
			_, results := r.try()
			assert.Contains(t, testutil.SameError(t, results, errs.ErrOutOfMemory), symbol)
			r.timeOut()
			require.Eventually(t, func() bool { return assert.ObjectsAreEqual(before, r.Live()) }, time.Minute, time.Millisecond)
		})
	}
}

func TestAFailedCallFailsAllRanks(t *testing.T) {
	for symbol, failing := range map[string]workload.Trial{
		"HcclAllReduce": sum, "HcclReduce": trial("reduce", ccl.Int32, ccl.Sum, 3), "HcclReduceScatter": trial("reduce_scatter", ccl.Int32, ccl.Sum, 3),
		"HcclBroadcast": trial("broadcast", ccl.Int32, 0, 3), "HcclAllGather": trial("all_reduce", ccl.Int32, ccl.Avg, 3),
		"HcclAlltoAll": trial("alltoall", ccl.Int32, 0, 3), "HcclBatchSendRecv": trial("sendrecv", ccl.Int32, 0, 3),
	} {
		t.Run(symbol, func(t *testing.T) {
			r := newRig(t, 2)
			comms := r.comms()
			r.require(comms, failing)
			r.FailOnce(internalError, symbol)
			for _, err := range r.run(comms, failing) {
				testutil.Refused(t, err, errs.ErrAborted, symbol)
				assert.ErrorContains(t, err, "HCCL_E_INTERNAL")
			}
			r.timeOut()
		})
	}
}

func TestABackgroundFailureIsFound(t *testing.T) {
	for want, plan := range map[string]func(*rig){
		"HCCL_E_REMOTE":   func(r *rig) { r.FailAsynchronously(remoteError) },
		"HCCL_E_INTERNAL": func(r *rig) { r.FailOnce(internalError, "HcclGetCommAsyncError") },
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, 2)
			comms := r.comms()
			plan(r)
			for _, c := range comms {
				require.Eventually(t, func() bool { return c.Err() != nil }, time.Minute, time.Millisecond)
				assert.ErrorContains(t, c.Err(), want)
			}
		})
	}
}

func TestAFailedDestroyIsReported(t *testing.T) {
	if !testutil.Apart(t) { // the library's communicator stays
		return
	}
	dev := testutil.Made(device.Open("cann", 0, device.Options{}))(t)
	r := &rig{Simulator: testutil.Must(sim.Control("cann"))(t), t: t, groups: testutil.Groups(t, 1), devices: []*device.Device{dev}}
	c := r.comms()[0]
	r.FailOnce(internalError, "HcclCommDestroy")
	assert.ErrorContains(t, c.Close(), "HcclCommDestroy")
}

func TestAFailedDeviceCallUndoesTheSetUp(t *testing.T) {
	r := newRig(t, 1)
	for _, symbol := range []string{"aclrtMalloc", "aclrtMallocHost", "aclrtSetDevice", "aclrtCreateStream"} {
		r.FailOnce(internalError, symbol)
		_, results := r.try()
		require.ErrorContains(t, results[0], symbol)
	}
}

func TestAFailedDeviceCallFailsAReductionOnTheCPU(t *testing.T) {
	r := newRig(t, 1)
	for _, symbol := range []string{"aclrtMalloc", "aclrtMemcpyAsync", "aclrtLaunchHostFunc", "aclrtRecordEvent"} {
		c := r.comms()[0]
		r.FailOnce(internalError, symbol)
		testutil.Refused(t, c.AllReduce(t.Context(), r.spans[0], r.spans[0], ccl.Float32, ccl.Avg, nil), errs.ErrAborted, symbol)
		closeInTheEnd(t, c)
	}
}
