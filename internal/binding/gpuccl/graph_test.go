//go:build cgo && gpu

package gpuccl_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	_ "github.com/halyard/halyard/ccl/hybrid"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
	"github.com/halyard/halyard/symmem"
)

// step is a server's decode step: a copy, an all-reduce in a window, a barrier and a copy.
type step struct {
	*process
	open          lifetime.Handle
	comm          *ccl.Comm
	memory        *symmem.Memory
	stream        *device.Stream
	window, host  device.Span
	input, output []int32
	replay        func(context.Context) error
}

const stepElements = 16

func own[T interface{ Close() error }](s *step, object T, err error) T {
	if err != nil {
		panic(err)
	}
	s.open.Defer(object.Close)
	return object
}

func (p *process) newStep(ctx context.Context) *step {
	s, dev := &step{process: p}, p.device
	s.open.Init("step", 0)
	comm, err := p.newComm(ctx)
	s.comm = own(s, comm, err)
	buffer, err := comm.MemAlloc(room)
	s.window = own(s, buffer, err).Span().Slice(0, 4*stepElements)
	window, err := comm.WindowRegister(ctx, buffer.Span(), ccl.WindowOptions{})
	own(s, window, err)
	memory, err := symmem.Alloc(ctx, p.group, dev, 4*stepElements, symmem.Options{})
	s.memory = own(s, memory, err)
	pinned, err := dev.Alloc(device.PinnedMemory, 12*stepElements)
	s.host = own(s, pinned, err).Span()
	words, _ := device.UnsafeSlice[int32](s.host)
	s.input, s.output = words[:stepElements], words[stepElements:]
	stream, err := dev.NewStream()
	s.stream = own(s, stream, err)
	return s
}

// record has each rank also read its neighbour's input, which only the barriers make safe.
func (s *step) record(ctx context.Context, parts string) (err error) {
	part := func(i int) device.Span { return s.host.Slice(4*stepElements*i, 4*stepElements) }
	if parts != "barrier" {
		err = errors.Join(s.stream.Copy(s.window, part(0)), s.comm.AllReduce(ctx, s.window, s.window, ccl.Int32, ccl.Sum, s.stream))
	}
	if parts != "all-reduce" {
		err = errors.Join(err, s.stream.Copy(s.memory.Local(), part(0)), s.memory.Barrier(ctx, s.stream),
			s.stream.Copy(part(2), s.memory.Peer((s.group.Rank()+1)%s.group.Size())), s.memory.Barrier(ctx, s.stream))
	}
	return errors.Join(err, s.stream.Copy(part(1), s.window))
}

// capture makes the graph as an application would if OWNER says so.
func (s *step) capture(ctx context.Context, parts string, meanwhile func()) error {
	record := func() error { meanwhile(); return s.record(ctx, parts) }
	if os.Getenv("OWNER") == "application" {
		graph, err := s.Capture(s.stream, sim.Global, record)
		own(s, graph, err)
		s.replay = func(context.Context) error { return graph.Launch(s.stream) }
		return nil
	}
	if err := errors.Join(s.stream.BeginCapture(), record()); err != nil {
		return err
	}
	graph, err := s.stream.EndCapture()
	own(s, graph, err)
	s.replay = func(ctx context.Context) error { return s.stream.Replay(ctx, graph) }
	return nil
}

// transferForever moves device memory between two engines, and reports each checked transfer.
func (s *step) transferForever(ctx context.Context, done chan<- struct{}) error {
	var engines [2]*p2p.Engine
	var regions [2]*p2p.Region
	t := &step{process: s.process}
	t.open.Init("transfers", 0)
	for i := range engines {
		buffer, err := s.device.Alloc(device.DeviceMemory, room)
		own(t, buffer, err)
		engine, err := p2p.Open(p2p.Options{Transport: p2p.TCP, Listen: "127.0.0.1", Advertise: "127.0.0.1"})
		engines[i] = own(t, engine, err)
		region, err := engine.Register(buffer.Span(), p2p.RegionOptions{Name: "cache", Access: p2p.ReadWrite})
		regions[i] = own(t, region, err)
	}
	peer, err := engines[0].AddPeer(engines[1].Metadata())
	if err != nil {
		return err
	}
	key, keyErr := peer.Key("cache")
	transfer, err := peer.Prepare(p2p.Write, []p2p.Piece{{Local: regions[0], Remote: key, Len: room}})
	got := make([]byte, room)
	for value := byte(0); errors.Join(keyErr, err) == nil && ctx.Err() == nil; value++ {
		err = errors.Join(s.device.Fill(regions[0].Span(), value), transfer.Post(p2p.PostOptions{}), transfer.Wait(context.WithoutCancel(ctx)),
			s.device.Copy(device.SpanOf(got), regions[1].Span()))
		if err == nil && bytes.Count(got, []byte{value}) != room {
			err = errors.New("a transfer has wrong data")
		}
		select {
		case done <- struct{}{}:
		case <-time.After(time.Millisecond):
		}
	}
	return errors.Join(keyErr, err, t.open.Close())
}

func replaySteps(ctx context.Context, p *process) error {
	s, transferred, ended := p.newStep(ctx), make(chan struct{}), make(chan error, 1)
	transferring, stop := context.WithCancel(ctx)
	defer stop()
	go func() { ended <- s.transferForever(transferring, transferred); close(transferred) }()
	<-transferred
	if err := s.capture(ctx, "all", func() { <-transferred; <-transferred }); err != nil {
		return err
	}
	rank, ranks := int32(p.group.Rank()), int32(p.group.Size())
	for round := range int32(1000) {
		copy(s.input, slices.Repeat([]int32{round*ranks + rank}, stepElements))
		if err := errors.Join(s.replay(ctx), s.stream.Wait(ctx)); err != nil {
			return err
		}
		sum, next := round*ranks*ranks+ranks*(ranks-1)/2, round*ranks+(rank+1)%ranks
		if want := slices.Concat(slices.Repeat([]int32{sum}, stepElements), slices.Repeat([]int32{next}, stepElements)); !slices.Equal(s.output, want) {
			return fmt.Errorf("replay %d gives %d, not %d", round, s.output, want)
		}
	}
	stop()
	if err := errors.Join(<-ended, s.open.Close()); err != nil {
		return err
	}
	return s.expectNoGraph()
}

func (p *process) expectNoGraph() error {
	if live := p.Live(); live["graph"]+live["communicator"]+live["allocation"]+live["mapping"] > 0 {
		return fmt.Errorf("%v are left", live)
	}
	return nil
}

func forOwners(t *testing.T, modes []mode, test func(t *testing.T, env ...string)) {
	for _, m := range modes {
		for _, owner := range []string{"halyard", "application"} {
			t.Run(string(m)+"/"+owner, func(t *testing.T) {
				t.Parallel() // the ranks mostly sleep
				test(t, m.variable(), "OWNER="+owner)
			})
		}
	}
}

func TestAStepReplaysAThousandTimesBesideTransfers(t *testing.T) {
	forOwners(t, []mode{nccl, mccl}, func(t *testing.T, env ...string) {
		for _, p := range testutil.StartJob(t, "replay", 4, env...) {
			p.Finish(0)
		}
	})
}

// replayUntilFailure keeps many replays queued, all of which a failure must release.
func replayUntilFailure(ctx context.Context, p *process) error {
	s := p.newStep(ctx)
	err := s.capture(ctx, os.Getenv("PARTS"), func() {})
	for round := 0; err == nil; round++ {
		for i := 0; i < 20 && err == nil; i++ {
			err = s.replay(ctx)
		}
		if err == nil {
			err = s.stream.Wait(ctx)
		}
		if round == 0 {
			fmt.Println("ready")
		}
	}
	fmt.Println(err)
	return errors.Join(s.open.Close(), s.expectNoGraph())
}

func TestADeathDuringAReplayEndsTheOthersWaits(t *testing.T) {
	for victim, parts := range []string{"barrier", "all-reduce", "all"} {
		t.Run(parts, func(t *testing.T) {
			t.Parallel()
			forOwners(t, modes, func(t *testing.T, env ...string) {
				ranks := testutil.StartJob(t, "replay-until-failure", 3, append(env, "PARTS="+parts)...)
				for _, p := range ranks {
					require.Equal(t, "ready", p.Line())
				}
				ranks[victim].Signal(syscall.SIGKILL)
				for _, p := range slices.Delete(ranks, victim, victim+1) {
					assert.Contains(t, p.Finish(0), fmt.Sprintf("rank %d: died", victim))
				}
			})
		})
	}
}

// captureSums returns a stream and a graph for each rank.
func (r *rig) captureSums(comms []*ccl.Comm, spans []device.Span) (streams []*device.Stream, graphs []*device.Graph) {
	for rank, c := range comms {
		stream := r.stream(rank)
		require.NoError(r.t, errors.Join(stream.BeginCapture(), sum(r.t.Context(), c, spans[rank], stream)))
		streams, graphs = append(streams, stream), append(graphs, testutil.Made(stream.EndCapture())(r.t))
	}
	return streams, graphs
}

func TestARankThatMissesAReplayIsNamed(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		streams, graphs := r.captureSums(comms, []device.Span{r.alloc(0, 8), r.alloc(1, 8), r.alloc(2, 8)})
		for _, rank := range []int{0, 2} {
			require.NoError(t, streams[rank].Replay(t.Context(), graphs[rank]))
		}
		err := streams[0].Wait(testutil.Soon(t))
		blame, ok := errors.AsType[*errs.RankError](err)
		require.True(t, ok, "names no rank: %v", err)
		assert.Equal(t, 1, blame.Rank, "%v", err)
		require.NoError(t, streams[1].Replay(t.Context(), graphs[1]))
		testutil.All(t, len(streams), func(rank int) error { return streams[rank].Wait(t.Context()) })
		requireUsable(t, comms)
	})
}

func TestACallInAGraphMatchesNoOther(t *testing.T) {
	for _, kind := range []string{"collective", "message"} {
		for _, phase := range []string{"captured", "replayed"} {
			t.Run(kind+" "+phase, func(t *testing.T) {
				r, ctx := newRig(t, nccl, 0, 1), t.Context()
				comms, spans, streams := r.connect(), []device.Span{r.alloc(0, 8), r.alloc(1, 8)}, []*device.Stream{r.stream(0), r.stream(1)}
				call := func(c *ccl.Comm) error {
					if rank := c.Rank(); kind == "collective" {
						return sum(ctx, c, spans[rank], streams[rank])
					} else if rank == 0 {
						return c.Send(ctx, spans[0], ccl.Uint8, 1, streams[0])
					}
					return c.Recv(ctx, spans[1], ccl.Uint8, 0, streams[1])
				}
				all(t, comms, call)
				require.NoError(t, streams[0].BeginCapture())
				require.NoError(t, call(comms[0]))
				graph := testutil.Made(streams[0].EndCapture())(t)
				if phase == "replayed" {
					require.NoError(t, errors.Join(streams[1].BeginCapture(), call(comms[1])))
					testutil.Made(streams[1].EndCapture())(t)
					require.NoError(t, streams[0].Replay(ctx, graph))
				}
				testutil.Refused(t, call(comms[1]), errs.ErrInvalidArgument, phase+" in a graph")
			})
		}
	}
}

func TestCollectivesLeaveAnotherStreamsCaptureValid(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		graph, err := r.Capture(r.stream(0), sim.Global, func() error { requireUsable(t, comms); return nil })
		require.NoError(t, err)
		require.NoError(t, graph.Close())
	})
}

func TestAGraphHoldsItsCommunicatorAndWindow(t *testing.T) {
	r := newRig(t, nccl, 0)
	r.devices[0] = testutil.Made(device.Open("cuda", 0, device.Options{CloseTimeout: 100 * time.Millisecond}))(t)
	c := r.connect()[0]
	memory := testutil.Made(c.MemAlloc(2 * room))(t).Span()
	var windows [2]*ccl.Window
	for i := range windows {
		windows[i] = testutil.Made(c.WindowRegister(t.Context(), memory.Slice(i*room, room), ccl.WindowOptions{}))(t)
	}
	streams, graphs := r.captureSums([]*ccl.Comm{c}, []device.Span{memory.Slice(8, 8)})
	testutil.Refused(t, windows[0].Close(), errs.ErrBusy, "a graph still uses it")
	assert.Eventually(t, func() bool { return windows[1].Close() == nil }, time.Minute, time.Millisecond)
	require.NoError(t, errors.Join(streams[0].Replay(t.Context(), graphs[0]), streams[0].Wait(t.Context())))
	testutil.Refused(t, c.Close(), errs.ErrBusy, "a graph still uses it")
	assert.ErrorIs(t, streams[0].Replay(t.Context(), graphs[0]), errs.ErrClosed)
	require.NoError(t, graphs[0].Close())
	assert.Eventually(t, func() bool { return errors.Join(windows[0].Close(), c.Close()) == nil }, time.Minute, time.Millisecond)
}

func TestCallsThatNeedTheHostAreRefusedInACapture(t *testing.T) {
	r := newRig(t, nccl, 0, 1)
	comms, bridged, memories := r.connect(), make([]*ccl.Comm, 2), make([]*symmem.Memory, 2)
	segments := make([]*rma.Segment, 2)
	testutil.All(t, 2, func(rank int) (err error) {
		memories[rank], err = symmem.Alloc(t.Context(), r.groups[rank], r.devices[rank], 8, symmem.Options{})
		if err == nil {
			segments[rank], err = rma.Alloc(t.Context(), r.groups[rank], r.devices[rank], 8, rma.Options{})
		}
		if err == nil {
			bridged[rank], err = ccl.New(t.Context(), r.groups[rank], r.devices[rank], ccl.Options{Transport: p2p.TCP})
		}
		return err
	})
	for rank, c := range comms {
		ctx, stream, span := t.Context(), r.stream(rank), memories[rank].Local()
		branch, event := r.stream(rank), testutil.Made(r.devices[rank].NewEvent(device.EventOptions{}))(t)
		graph, err := r.Capture(stream, sim.Global, func() error {
			testutil.Refused(t, c.AllReduce(ctx, span, span, ccl.Int32, ccl.Avg, stream), errs.ErrNotSupported, "capture their sum")
			testutil.Refused(t, sum(ctx, bridged[rank], span, stream), errs.ErrNotSupported, "between islands")
			testutil.Refused(t, memories[rank].Signal(0, 0, 1, stream), errs.ErrNotSupported, "being captured")
			testutil.Refused(t, memories[rank].WaitValue(ctx, 0, 0, 1, stream), errs.ErrNotSupported, "being captured")
			testutil.Refused(t, segments[rank].FlushAll(ctx, stream), errs.ErrNotSupported, "being captured")
			require.NoError(t, errors.Join(memories[rank].Barrier(ctx, stream), stream.Record(event), branch.WaitEvent(event)))
			testutil.Refused(t, memories[rank].Barrier(ctx, branch), errs.ErrNotSupported, "on one stream")
			return nil
		})
		require.NoError(t, errors.Join(err, graph.Close()))
	}
	requireUsable(t, comms)
	requireUsable(t, bridged)
	closeTogether(t, bridged)
	testutil.All(t, 2, func(rank int) error {
		return errors.Join(memories[rank].Barrier(t.Context(), nil), memories[rank].Close(), segments[rank].Close())
	})
}

// captureSum is a phase of the fault sweep. A rank that fails by itself tells the others, as a program would.
func (s *sweeper) captureSum(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			s.comm.Abort(err)
		}
	}()
	s.stream, err = s.device.NewStream()
	if keep(s, s.stream, err) != nil {
		return err
	}
	if err := s.stream.BeginCapture(); err != nil {
		return err
	}
	if err := sum(ctx, s.comm, s.memory.Span().Slice(0, 8), s.stream); err != nil {
		return err
	}
	s.graph, err = s.stream.EndCapture()
	return keep(s, s.graph, err)
}

func (s *sweeper) replaySum(ctx context.Context) error {
	err := s.stream.Replay(ctx, s.graph)
	if err == nil {
		err = s.stream.Wait(ctx)
	}
	return err
}
