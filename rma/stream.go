package rma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/streamq"
	"github.com/halyard/halyard/p2p"
)

// maxQueues is how many streams of a GPU may have tasks pending before a call waits on the host.
const maxQueues = 1024

// submit ties the segment to what queue puts on the stream. If the stream refuses that
// outright, only the call fails.
func (s *Segment) submit(ctx context.Context, rank int, stream *device.Stream, queue func() error) error {
	return stream.Submit(s, nil, func() error { return s.classify(ctx, rank, queue()) })
}

// refuseCapture also stops a call that has nothing to queue now, which a graph would silently lack.
func refuseCapture(stream *device.Stream) error {
	if stream == nil {
		return nil
	}
	capture, err := stream.Capture()
	if capture != nil {
		return errs.New(errs.ErrNotSupported, "the stream is being captured into a graph, and one-sided calls need the host each time that they run")
	}
	return err
}

type taskKind uint8

const (
	moveData taskKind = iota
	awaitSignal
	awaitCount
)

// task is an operation with a routed peer, which the host runs when its stream has come to it.
type task struct {
	kind   taskKind
	peer   *routedPeer
	stream *device.Stream

	op     p2p.Op
	pieces []Piece
	signal Signal
	// stagedPut is the number of a put whose local offsets are in the staging buffer, or 0.
	stagedPut uint64

	channel int
	value   uint64
}

// queues has the tasks of each stream apart, since one may wait for what another will send.
type queues struct {
	words *streamq.Words

	mu  sync.Mutex
	all []*queue
}

// queue serves one stream for as long as it has tasks, or a call is adding one.
type queue struct {
	streamq.Queue[task]
	segment *Segment

	// These are under the mu of queues.
	stream *device.Stream
	adding int

	// placing keeps staged puts in the order of their turns, and guards what follows.
	placing  sync.Mutex
	nextTurn streamq.Turn
	copies   []device.Piece
}

// onStream queues the task, or runs it here if the stream may not wait for it. pieces is
// apart from the task, whose own are kept, so that the caller's can stay on its stack.
func (s *Segment) onStream(ctx context.Context, t task, pieces []Piece) error {
	if err := s.hold(); err != nil {
		return err
	}
	queued := false
	err := t.peer.claimWriter(t.signal, t.stream)
	if err == nil {
		err = s.submit(ctx, t.peer.rank, t.stream, func() (err error) {
			queued, err = s.enqueue(ctx, &t, pieces)
			if queued || err != nil {
				return err
			}
			return s.runHere(ctx, &t, pieces)
		})
		if !queued {
			t.peer.releaseWriter(t.signal)
		}
	}
	if !queued {
		s.calls.Release()
	}
	return err
}

// enqueue holds no lock of another stream's over the driver's calls, which block if the stream's queue is full.
func (s *Segment) enqueue(ctx context.Context, t *task, pieces []Piece) (queued bool, err error) {
	n := &s.network
	gated := n.gated && !s.device.IsServing() // for another segment
	if !gated && (n.staging == nil || t.kind != moveData || t.op != p2p.Write) {
		return false, nil
	}
	q := s.takeQueue(t.stream)
	if q == nil {
		return false, nil
	}
	defer n.queues.release(q)
	if !gated {
		return n.staging.put(ctx, q, t, pieces)
	}
	turn, err := q.Add(ctx, t.stream, func(kept *task) { kept.set(t, pieces) })
	if err != nil {
		return false, err
	}
	return true, q.Gate(s.alive, t.stream, turn)
}

func (t *task) set(from *task, pieces []Piece) {
	kept := t.pieces[:0]
	kept = append(kept, pieces...)
	*t = *from
	t.pieces = kept
}

// takeQueue returns the stream's queue until release, or nil if no more can be made.
func (s *Segment) takeQueue(stream *device.Stream) *queue {
	qs := &s.network.queues
	qs.mu.Lock()
	defer qs.mu.Unlock()
	i := slices.IndexFunc(qs.all, func(q *queue) bool { return q.stream == stream })
	if i < 0 {
		i = slices.IndexFunc(qs.all, func(q *queue) bool { return q.adding == 0 && q.IsIdle() })
	}
	if i < 0 {
		fresh := &queue{segment: s}
		if fresh.Init(qs.words, streamq.Owner[task]{Alive: s.alive, Err: s.failure, Run: s.run}) != nil {
			return nil
		}
		i = len(qs.all)
		qs.all = append(qs.all, fresh)
	}
	q := qs.all[i]
	q.stream = stream
	q.adding++
	return q
}

func (qs *queues) release(q *queue) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.adding--
}

// close follows the segment's last call, so each worker has at most a gate left to open.
func (qs *queues) close() error {
	for _, q := range qs.all {
		if err := q.AwaitIdle(context.Background()); err != nil {
			return err
		}
	}
	return qs.words.Close()
}

// Finished implements [device.Trailer].
func (q *queue) Finished(turn uint64) (bool, error) {
	finished := q.IsDue(streamq.Turn(turn + 1))
	return finished, q.segment.Err()
}

func (s *Segment) failure() error { return context.Cause(s.alive) }

// run ignores its context: a stream that fails aborts the segment, which ends every task.
func (s *Segment) run(_ context.Context, t *task, skip error) error {
	defer s.calls.Release()
	defer t.peer.releaseWriter(t.signal)
	if t.stagedPut != 0 {
		defer s.network.staging.release(t.stagedPut)
	}
	if err := cmp.Or(skip, t.stream.Err(), s.failure()); err != nil {
		s.Abort(err) // it is this rank's own, whatever rank it names
	} else if err := s.execute(s.alive, t); err != nil {
		s.fail(t.peer.rank, err)
	} else {
		return nil
	}
	_ = t.stream.Err() // it learns of the failure from the segment, before it moves on
	return s.failure()
}

func (s *Segment) execute(ctx context.Context, t *task) error {
	r, local := t.peer, s.network.data
	switch {
	case t.kind == awaitSignal:
		return r.awaitSignal(ctx, t.channel, t.value)
	case t.kind == awaitCount:
		return r.await(ctx, &s.peers[r.rank].completed, t.value)
	case t.stagedPut != 0:
		local = s.network.staging.region
		if err := s.network.staging.awaitReached(ctx, t.stagedPut); err != nil {
			return err
		}
	}
	number, err := r.post(ctx, local, t.op, t.pieces, t.signal, t.stream)
	if err != nil {
		return err
	}
	return r.await(ctx, &r.retired, number)
}

// runHere has the caller wait in the stream's place. A wait need not follow the stream's
// earlier work: it is enough that no later work is queued before it ends.
func (s *Segment) runHere(ctx context.Context, t *task, pieces []Piece) error {
	if t.kind != moveData {
		return s.execute(ctx, t)
	}
	if err := s.awaitStream(ctx, t.stream); err != nil {
		return err
	}
	r := t.peer
	number, err := r.post(ctx, s.network.data, t.op, pieces, t.signal, t.stream)
	if err != nil {
		return err
	}
	err = r.await(ctx, &r.retired, number)
	if ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		return err
	}
	if r.retired.Load() >= number {
		return nil
	}
	// The transfer goes on, and nothing could tell when its memory is quiet.
	s.Abort(fmt.Errorf("gave up a stream's transfer with rank %d: %w", r.rank, context.Cause(ctx)))
	return s.failure()
}

// awaitStream waits for the stream's work, and for the staged puts that any of it may follow.
func (s *Segment) awaitStream(ctx context.Context, stream *device.Stream) error {
	if err := stream.Wait(ctx); err != nil || s.network.staging == nil {
		return err
	}
	return s.network.staging.awaitReached(ctx, s.network.staging.nextNumber())
}

// awaitStagedPuts has the caller wait, if a staged put may come before what it queues next.
func (s *Segment) awaitStagedPuts(ctx context.Context, stream *device.Stream) error {
	if s.network.staging != nil && !s.network.staging.isEmpty() {
		if err := s.awaitStream(ctx, stream); err != nil {
			return err
		}
	}
	return s.failure()
}
