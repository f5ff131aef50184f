package rma

import (
	"context"
	"slices"
	"sync"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/streamq"
	"github.com/halyard/halyard/p2p"
)

// submit ties the segment to what queue puts on the stream. If the stream refuses that
// outright, only the call fails.
func (s *Segment) submit(ctx context.Context, rank int, stream *device.Stream, queue func() error) error {
	return stream.Submit(s, nil, func() error { return s.classify(ctx, rank, queue()) })
}

type taskKind uint8

const (
	moveData taskKind = iota
	awaitSignal
	awaitCount
)

// task is an operation with a routed peer, which the host carries out while a gate holds up its stream.
type task struct {
	kind taskKind
	peer *routedPeer

	op     p2p.Op
	pieces []Piece
	signal Signal

	channel int
	value   uint64

	gate *streamq.Gate
	next *task
}

// queues has the tasks of each stream apart, since one may wait for what another will send.
type queues struct {
	mu    sync.Mutex
	all   []*queue
	spare *task // a list
}

// queue serves one stream for as long as it has tasks, or a call is adding one.
type queue struct {
	stream *device.Stream
	adding int
	// placing keeps the tasks in the order of their gates.
	placing     sync.Mutex
	first, last *task
	work        func()
}

func (s *Segment) enqueue(stream *device.Stream, wanted task, pieces []Piece) error {
	if err := s.hold(); err != nil {
		return err
	}
	queued := false
	err := wanted.peer.claimWriter(wanted.signal, stream)
	if err == nil {
		err = s.submit(context.Background(), s.rank, stream, func() (err error) {
			err = s.place(stream, wanted, pieces)
			queued = err == nil
			return err
		})
		if !queued {
			wanted.peer.releaseWriter(wanted.signal)
		}
	}
	if !queued {
		s.calls.Release()
	}
	return err
}

// place holds no lock of another stream's over the driver's calls, which block if the stream's queue is full.
func (s *Segment) place(stream *device.Stream, wanted task, pieces []Piece) (err error) {
	qs := &s.network.queues
	q, t := s.reserve(stream)
	wanted.pieces = t.pieces[:0]
	*t = wanted
	t.pieces = append(t.pieces, pieces...)
	q.placing.Lock()
	defer q.placing.Unlock()
	t.gate, err = s.network.gates.Place(stream)
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.adding--
	switch {
	case err != nil:
	case q.first != nil:
		q.last.next, q.last = t, t
	default:
		q.first, q.last = t, t
		s.network.workers.Add(1)
		go q.work()
	}
	return err
}

// reserve returns the stream's queue, and room for a task.
func (s *Segment) reserve(stream *device.Stream) (q *queue, t *task) {
	qs := &s.network.queues
	qs.mu.Lock()
	defer qs.mu.Unlock()
	i := slices.IndexFunc(qs.all, func(q *queue) bool { return q.stream == stream })
	if i < 0 {
		i = slices.IndexFunc(qs.all, func(q *queue) bool { return q.first == nil && q.adding == 0 })
	}
	if i < 0 {
		fresh := new(queue)
		fresh.work = func() { s.runQueue(fresh) }
		i = len(qs.all)
		qs.all = append(qs.all, fresh)
	}
	q = qs.all[i]
	q.stream = stream
	q.adding++
	t = qs.spare
	if t == nil {
		return q, new(task)
	}
	qs.spare = t.next
	return q, t
}

func (s *Segment) runQueue(q *queue) {
	defer s.network.workers.Done()
	qs := &s.network.queues
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for q.first != nil {
		t, stream := q.first, q.stream
		qs.mu.Unlock()
		// The stream learns of a failure from the segment, before it moves on.
		if err := s.execute(t, stream); err != nil {
			s.fail(t.peer.rank, err)
			_ = stream.Err()
		}
		t.peer.releaseWriter(t.signal)
		wait.Synchronize()
		t.gate.Open()
		s.calls.Release()
		qs.mu.Lock()
		q.first = t.next
		t.next, qs.spare = qs.spare, t
	}
}

func (s *Segment) execute(t *task, stream *device.Stream) error {
	ctx, r := s.alive, t.peer
	if err := t.gate.Await(ctx); err != nil {
		s.Abort(err) // it is this rank's own, whatever rank it names
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	switch t.kind {
	case awaitSignal:
		return r.awaitSignal(ctx, t.channel, t.value)
	case awaitCount:
		return r.await(ctx, &s.peers[r.rank].completed, t.value)
	default:
		number, err := r.post(ctx, t.op, t.pieces, t.signal, stream)
		if err != nil {
			return err
		}
		return r.await(ctx, &r.retired, number)
	}
}
