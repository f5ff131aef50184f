//go:build cgo && gpu

package gpu_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/symmem"
)

func (r *rig) stream(dev *device.Device) *device.Stream { return testutil.Made(dev.NewStream())(r.t) }

func (r *rig) event(dev *device.Device) *device.Event {
	return testutil.Made(dev.NewEvent(device.EventOptions{Timing: true}))(r.t)
}

func (r *rig) openImpatient() *device.Device {
	return testutil.Made(device.Open(r.backend, 0, device.Options{CloseTimeout: 30 * time.Millisecond}))(r.t)
}

func (r *rig) capture(stream *device.Stream, mode sim.CaptureMode, record func()) *sim.Graph {
	graph, err := r.Capture(stream, mode, func() error { record(); return nil })
	require.NoError(r.t, err, "the capture is no longer valid")
	return graph
}

func closeSoon(t *testing.T, object interface{ Close() error }) {
	require.Eventually(t, func() bool { return object.Close() == nil }, time.Minute, time.Millisecond)
}

// useEverything makes each kind of call that a driver may forbid during a capture.
func useEverything(t *testing.T, backend string) {
	dev := testutil.Must(device.Open(backend, 0, device.Options{}))(t)
	stream, event := testutil.Must(dev.NewStream())(t), testutil.Must(dev.NewEvent(device.EventOptions{}))(t)
	slice := make([]byte, 64)
	for _, kind := range []device.MemoryKind{device.DeviceMemory, device.PinnedMemory, device.ManagedMemory, device.ShareableMemory} {
		buffer := testutil.Must(dev.Alloc(kind, len(slice)))(t)
		assert.NoError(t, errors.Join(
			dev.Fill(buffer.Span(), 1), dev.Copy(device.SpanOf(slice), buffer.Span()),
			stream.Copy(buffer.Span(), device.SpanOf(slice)), stream.Record(event), event.Wait(t.Context()), stream.Wait(t.Context()), buffer.Close()))
	}
	registration := testutil.Must(dev.HostRegister(device.SpanOf(slice)))(t)
	assert.NoError(t, errors.Join(registration.Close(), event.Close(), stream.Close(), dev.Close()))
}

func TestNoCallInvalidatesAnApplicationsCapture(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		stream := r.stream(r.open(0))
		for _, mode := range []sim.CaptureMode{sim.Global, sim.ThreadLocal, sim.Relaxed} {
			graph := r.capture(stream, mode, func() {
				useEverything(t, r.backend)
				testutil.All(t, 1, func(int) error { useEverything(t, r.backend); return nil })
				assert.Equal(t, sim.Global, r.ThreadMode())
			})
			require.NoError(t, graph.Close())
		}
	})
}

func TestTheSimulatorInvalidatesACaptureForAnUnsafeCall(t *testing.T) {
	if !testutil.Apart(t, "HALYARD_SIM_HIDE=cuThreadExchangeStreamCaptureMode") {
		return
	}
	r := newRig(t, "cuda")
	dev := r.open(0)
	assert.Contains(t, dev.Supports(device.CapGraphs).Reason, "cuThreadExchangeStreamCaptureMode")
	_, err := r.Capture(r.stream(dev), sim.Global, func() error {
		return testutil.Each(1, func(int) error { return testutil.Failure(dev.Alloc(device.DeviceMemory, 1)) })[0]
	})
	assert.ErrorContains(t, err, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED")
	assert.ErrorContains(t, err, "error 901")
	r.AcceptViolations()
}

func TestWaitsForEarlierWorkLeaveItsStreamsCaptureAlone(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.open(0)
		stream := r.stream(dev)
		stream.UnsafeHandle()
		for round := range 200 {
			buffer, closed := testutil.Must(dev.Alloc(device.DeviceMemory, 8))(t), make(chan error)
			require.NoError(t, stream.Fill(buffer.Span(), 1))
			go func() { closed <- buffer.Close() }()
			graph := r.capture(stream, sim.Global, func() { time.Sleep(time.Duration(round) * time.Microsecond) })
			require.NoError(t, errors.Join(<-closed, graph.Close()))
		}
	})
}

func TestAForeignGraphHoldsItsMemoryUntilItsLastReplayEnds(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.openImpatient()
		stream, output := r.stream(dev), r.alloc(dev, device.PinnedMemory, 8)
		buffer := testutil.Must(dev.Alloc(device.DeviceMemory, 8))(t)
		graph := r.capture(stream, sim.Global, func() {
			require.NoError(t, errors.Join(stream.Fill(buffer.Span(), 5), stream.Copy(output, buffer.Span())))
		})
		testutil.Refused(t, buffer.Close(), errs.ErrBusy, "a graph still uses it")
		stalled := make(chan struct{})
		require.NoError(t, stream.HostFunc(func(context.Context) error { <-stalled; return nil }))
		require.NoError(t, errors.Join(graph.Launch(stream), graph.Close()))
		assert.ErrorIs(t, buffer.Close(), errs.ErrBusy)
		close(stalled)
		require.NoError(t, stream.Wait(t.Context()))
		assert.Equal(t, repeat(5, 8), testutil.Read(t, dev, output))
		closeSoon(t, buffer)
	})
}

func TestAGraphHoldsItsMemoryUntilItIsClosed(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.openImpatient()
		stream, buffer := r.stream(dev), testutil.Must(dev.Alloc(device.DeviceMemory, 8))(t)
		require.NoError(t, errors.Join(stream.BeginCapture(), stream.Fill(buffer.Span(), 1)))
		graph := testutil.Must(stream.EndCapture())(t)
		testutil.Refused(t, buffer.Close(), errs.ErrBusy, "a graph still uses it")
		stalled := make(chan struct{})
		require.NoError(t, stream.HostFunc(func(context.Context) error { <-stalled; return nil }))
		require.NoError(t, stream.Replay(t.Context(), graph))
		assert.ErrorIs(t, graph.Close(), errs.ErrBusy)
		close(stalled)
		closeSoon(t, graph)
		require.NoError(t, buffer.Close())
		assert.ErrorIs(t, stream.Replay(t.Context(), graph), errs.ErrClosed)
	})
}

func TestWhatCannotBeCapturedLeavesTheCaptureValid(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.open(0)
		stream, other, span := r.stream(dev), r.stream(dev), r.alloc(dev, device.DeviceMemory, 8)
		legacy, outside, inside := testutil.Made(dev.WrapStream(0))(t), r.event(dev), r.event(dev)
		require.NoError(t, errors.Join(other.Record(outside), outside.Wait(t.Context()), other.BeginCapture()))
		empty := testutil.Made(other.EndCapture())(t)
		graph := r.capture(stream, sim.Global, func() {
			require.NoError(t, errors.Join(stream.Fill(span, 4), stream.Record(inside)))
			for name, err := range map[string]error{
				"Wait":      stream.Wait(t.Context()),
				"Done":      testutil.Failure(stream.Done()),
				"HostFunc":  stream.HostFunc(func(context.Context) error { return nil }),
				"Copy":      stream.Copy(device.SpanOf(make([]byte, 8)), span),
				"CopyBatch": stream.CopyBatch([]device.Piece{{Dst: span, Src: device.SpanOf(make([]byte, 8))}}),
				"Fill":      stream.Fill(device.SpanOf(make([]byte, 8)), 1),
				"WaitEvent": stream.WaitEvent(outside),
				"Submit":    stream.Submit(nil, nil, func() error { return nil }),
				"Replay":    stream.Replay(t.Context(), empty),
			} {
				assert.ErrorIs(t, err, errs.ErrNotSupported, name)
				assert.ErrorContains(t, err, "being captured", name)
			}
			for i, err := range []error{
				inside.Wait(t.Context()), testutil.Failure(inside.Done()), testutil.Failure(inside.Since(outside)),
				legacy.WaitEvent(inside), legacy.BeginCapture(), stream.BeginCapture(), testutil.Failure(stream.EndCapture()),
			} {
				assert.ErrorIs(t, err, errs.ErrInvalidArgument, "call %d", i)
			}
		})
		testutil.Refused(t, other.WaitEvent(inside), errs.ErrInvalidArgument, "a capture that is over")
		require.NoError(t, errors.Join(graph.Launch(stream), stream.Record(inside), inside.Wait(t.Context()), graph.Close()))
		assert.Equal(t, repeat(4, 8), testutil.Read(t, dev, span))
	})
}

func TestACaptureThatGoesWrongLeavesNothingBehind(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.openImpatient()
		stream, joined, event := r.stream(dev), r.stream(dev), r.event(dev)
		span := r.alloc(dev, device.DeviceMemory, 8)
		require.NoError(t, errors.Join(stream.BeginCapture(), stream.Record(event), joined.WaitEvent(event), joined.Fill(span, 1)))
		testutil.Refused(t, joined.Close(), errs.ErrBusy, "still being captured")
		require.Error(t, testutil.Failure(stream.EndCapture()), "the second stream was never waited for")
		require.NoError(t, errors.Join(stream.Fill(span, 2), stream.Wait(t.Context())))
		require.NoError(t, errors.Join(stream.BeginCapture(), stream.Fill(span, 3), stream.Close()))
		assert.Equal(t, repeat(2, 8), testutil.Read(t, dev, span))
		failed := r.stream(dev)
		require.NoError(t, errors.Join(failed.BeginCapture(), failed.Fill(span, 4)))
		failed.Abort(errors.New("enough"))
		testutil.Refused(t, testutil.Failure(failed.EndCapture()), errs.ErrAborted, "enough")
	})
}

func TestEveryFaultInAGraphsLifeEndsWell(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		for _, foreign := range []bool{false, true} {
			for index, fired := 0, true; fired; index++ {
				t.Run(fmt.Sprint("foreign=", foreign, ",call=", index), func(t *testing.T) { fired = failInAGraphsLife(newRig(t, r.backend), foreign, index) })
			}
		}
	})
}

func failInAGraphsLife(r *rig, foreign bool, index int) (fired bool) {
	t, dev := r.t, r.open(0)
	stream, span := r.stream(dev), r.alloc(dev, device.DeviceMemory, 8)
	require.NoError(t, errors.Join(dev.Fill(span, 0), stream.Fill(span, 1)))
	r.FailAt(outOfMemory, index)
	var err error
	if foreign {
		var graph *sim.Graph
		graph, err = r.Capture(stream, sim.Global, func() error { return stream.Fill(span, 2) })
		require.NotNil(t, graph, "%v", err)
		err = errors.Join(err, graph.Launch(stream), stream.Wait(t.Context()), graph.Close())
	} else if err = stream.BeginCapture(); err == nil {
		err = stream.Fill(span, 2)
		graph, endErr := stream.EndCapture()
		if err = errors.Join(err, endErr); endErr == nil {
			err = errors.Join(err, stream.Replay(t.Context(), graph), stream.Wait(t.Context()), graph.Close())
		}
	}
	fired = len(r.Fired()) > 0
	r.Trace()
	assert.Equal(t, fired, err != nil, "%v", err)
	if !fired {
		assert.Equal(t, repeat(2, 8), testutil.Read(t, dev, span))
	}
	require.NoError(t, errors.Join(stream.Close(), dev.Close())) // the second retries a graph's Close
	return fired
}

func TestOnlyASharedStreamAsksWhetherItIsCaptured(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.open(0)
		stream, span := r.stream(dev), r.alloc(dev, device.DeviceMemory, 8)
		require.NoError(t, errors.Join(stream.BeginCapture(), stream.Fill(span, 1)))
		graph := testutil.Made(stream.EndCapture())(t)
		replay := func() { _ = stream.Replay(context.Background(), graph) }
		stalled := make(chan struct{})
		require.NoError(t, stream.HostFunc(func(context.Context) error { <-stalled; return nil }))
		testing.AllocsPerRun(100, replay) // the stream makes all the events that it can need
		close(stalled)
		require.NoError(t, stream.Wait(t.Context()))
		assert.Zero(t, testing.AllocsPerRun(99, replay))
		r.Trace()
		require.NoError(t, stream.Fill(span, 1))
		assert.Zero(t, r.count(r.symbol("StreamGetCaptureInfo_v2")))
		stream.UnsafeHandle()
		require.NoError(t, stream.Fill(span, 1))
		assert.Equal(t, 1, r.count(r.symbol("StreamGetCaptureInfo_v2")))
	})
}

// Seven ranks make a tree of three levels.
func TestACapturedBarrierHoldsEveryRankForAnyOther(t *testing.T) {
	const ranks = 7
	r, groups := newRig(t, "cuda"), testutil.Groups(t, ranks)
	streams, graphs, memories := make([]*device.Stream, ranks), make([]*device.Graph, ranks), make([]*symmem.Memory, ranks)
	for rank := range streams {
		streams[rank] = r.stream(r.open(rank))
	}
	testutil.All(t, ranks, func(rank int) (err error) {
		memories[rank], err = symmem.Alloc(t.Context(), groups[rank], streams[rank].Device(), 8, symmem.Options{})
		return err
	})
	for rank, stream := range streams {
		testutil.Closing(t, memories[rank])
		require.NoError(t, errors.Join(stream.BeginCapture(), memories[rank].Barrier(t.Context(), stream)))
		graphs[rank] = testutil.Made(stream.EndCapture())(t)
	}
	for late := range ranks + 1 {
		for rank, stream := range streams {
			if rank != late%ranks {
				require.NoError(t, stream.Replay(t.Context(), graphs[rank]))
			}
		}
		time.Sleep(10 * time.Millisecond)
		for rank, stream := range streams {
			assert.True(t, rank == late%ranks || !stream.IsIdle(), "rank %d has passed without rank %d", rank, late)
		}
		if late < ranks {
			require.NoError(t, streams[late].Replay(t.Context(), graphs[late]))
			testutil.All(t, ranks, func(rank int) error { return streams[rank].Wait(t.Context()) })
		}
	}
	assert.ErrorIs(t, r.stream(streams[1].Device()).Replay(t.Context(), graphs[1]), errs.ErrBusy)
	memories[0].Abort(errors.New("enough"))
	for _, stream := range streams[1:] {
		testutil.Refused(t, stream.Wait(t.Context()), errs.ErrAborted, "enough")
	}
}
