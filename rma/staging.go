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

const (
	stagingSize   = 8 << 20
	maxStagedPuts = 1024
)

// staging lets a put return at once on a stream that may not wait for the peer. The stream
// copies the data to pinned memory and goes on, and a task sends it from there.
type staging struct {
	segment *Segment
	memory  device.Span
	region  *p2p.Region

	mu     sync.Mutex
	puts   []stagedPut // incomplete ones, by number
	latest uint64
}

type stagedPut struct {
	number     uint64
	queue      *queue
	turn       streamq.Turn
	start, end int // in the memory
}

func (s *setup) allocStaging() error {
	buffer, err := s.device.Alloc(device.PinnedMemory, stagingSize)
	if err != nil {
		return err
	}
	s.life.Defer(buffer.Close)
	region, err := s.network.mesh.Register(buffer.Span(), p2p.RegionOptions{})
	if err != nil {
		return err
	}
	s.life.Defer(region.Close)
	s.network.staging = &staging{segment: s.Segment, memory: buffer.Span(), region: region}
	return nil
}

// put queues nothing if there is no room. Any error fails the segment, so the room is not given back then.
func (st *staging) put(ctx context.Context, q *queue, t *task, pieces []Piece) (queued bool, err error) {
	size := 0
	for _, p := range pieces {
		size = min(size+p.Len, stagingSize+1)
	}
	q.placing.Lock()
	defer q.placing.Unlock()
	put, fits := st.reserve(q, size)
	if !fits {
		return false, nil
	}
	if err := st.queueCopies(q, t.stream, pieces, put.start); err != nil {
		return false, err
	}
	turn, err := q.Add(ctx, t.stream, func(kept *task) {
		kept.set(t, pieces)
		kept.stagedPut = put.number
		at := put.start
		for i, p := range pieces {
			kept.pieces[i].LocalOffset = at
			at += p.Len
		}
	})
	if err != nil {
		return false, err
	}
	q.nextTurn = turn + 1
	return true, t.stream.Trail(q, uint64(turn))
}

func (st *staging) queueCopies(q *queue, stream *device.Stream, pieces []Piece, at int) error {
	q.copies = q.copies[:0]
	for _, p := range pieces {
		if p.Len > 0 {
			q.copies = append(q.copies, device.Piece{Dst: st.memory.Slice(at, p.Len), Src: st.segment.Local().Slice(p.LocalOffset, p.Len)})
			at += p.Len
		}
	}
	switch len(q.copies) {
	case 0:
		return nil
	case 1:
		return stream.Copy(q.copies[0].Dst, q.copies[0].Src)
	default:
		return stream.CopyBatch(q.copies)
	}
}

// reserve finds room behind the latest put, or else at the start. The caller holds the queue's placing.
func (st *staging) reserve(q *queue, size int) (put stagedPut, fits bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if len(st.puts) > 0 {
		put.start = st.puts[len(st.puts)-1].end
	}
	if !st.isFree(put.start, size) {
		put.start = 0
	}
	if len(st.puts) == maxStagedPuts || !st.isFree(put.start, size) {
		return put, false
	}
	st.latest++
	put = stagedPut{number: st.latest, queue: q, turn: q.nextTurn, start: put.start, end: put.start + size}
	st.puts = append(st.puts, put)
	return put, true
}

func (st *staging) isFree(start, size int) bool {
	overlaps := func(p stagedPut) bool { return max(start, p.start) < min(start+size, p.end) }
	return start+size <= stagingSize && !slices.ContainsFunc(st.puts, overlaps)
}

func (st *staging) release(number uint64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.puts = slices.DeleteFunc(st.puts, func(p stagedPut) bool { return p.number == number })
}

func (st *staging) isEmpty() bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	return len(st.puts) == 0
}

func (st *staging) nextNumber() uint64 {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.latest + 1
}

// awaitReached waits for the puts below that number that their streams have passed. An
// event may have ordered the caller's stream behind any of them.
func (st *staging) awaitReached(ctx context.Context, below uint64) error {
	return wait.Poll(ctx, func() (bool, error) {
		st.mu.Lock()
		defer st.mu.Unlock()
		pending := slices.ContainsFunc(st.puts, func(p stagedPut) bool { return p.number < below && p.queue.HasArrived(p.turn) })
		return !pending, st.segment.failure()
	})
}
