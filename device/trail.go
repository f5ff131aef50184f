package device

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
)

// Trailer is a library's work that goes on after the stream has passed it, such as sending
// what the stream has copied to host memory. Values must be comparable, and their work ends in order.
type Trailer interface {
	// Finished reports whether the work of that number has ended, or why it cannot be trusted
	// to succeed. It must neither block nor call the stream.
	Finished(number uint64) (bool, error)
}

// trails is a stream's trailing work that has not been seen to succeed. Its lock comes
// last, before only those that a Trailer takes.
type trails struct {
	mu      sync.Mutex
	pending []trail
	any     atomic.Bool
}

type trail struct {
	trailer      Trailer
	number, work uint64
}

// Trail makes the trailer's work of that number a part of the stream's work so far for the
// host: [Stream.Wait], [Stream.Done] and later events' Wait and Done include it, on streams
// that wait for those events too. The device does not wait for it.
func (s *Stream) Trail(trailer Trailer, number uint64) error {
	if trailer == nil {
		return s.device.wrap("Trail", invalid("the trailer is nil"))
	}
	work := s.issued.Load()
	_, _ = s.trails.check(work) // only to drop what has succeeded
	s.trails.mu.Lock()
	defer s.trails.mu.Unlock()
	s.trails.pending = append(s.trails.pending, trail{trailer, number, work})
	s.trails.any.Store(true)
	return nil
}

// AwaitTrailing returns when the stream's trailing work has finished. A library calls it before it
// queues anything that tells another rank how far the stream has come.
func (s *Stream) AwaitTrailing(ctx context.Context) error {
	if !s.trails.any.Load() {
		return nil
	}
	work := s.issued.Load()
	return s.device.wrap("AwaitTrailing", wait.Poll(ctx, func() (bool, error) { return s.trailed(work) }))
}

// inheritTrails makes what trails an event trail the work that waits for it.
func (s *Stream) inheritTrails(work uint64, event point) {
	theirs := &event.stream.trails
	if !theirs.any.Load() {
		return
	}
	theirs.mu.Lock()
	pending := slices.Clone(theirs.pending)
	theirs.mu.Unlock()
	s.trails.mu.Lock()
	defer s.trails.mu.Unlock()
	for _, t := range pending {
		isKnown := func(own trail) bool { return own.trailer == t.trailer && own.number >= t.number }
		if t.work <= event.work && !slices.ContainsFunc(s.trails.pending, isKnown) {
			s.trails.pending = append(s.trails.pending, trail{t.trailer, t.number, work})
			s.trails.any.Store(true)
		}
	}
}

// trailed reports whether what trails the work has succeeded, and fails the stream if it never will.
func (s *Stream) trailed(work uint64) (bool, error) {
	done, err := s.trails.check(work)
	if err != nil {
		s.fail(err, work)
	}
	return done, err
}

func (t *trails) check(work uint64) (done bool, err error) {
	if !t.any.Load() {
		return true, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	succeeded := 0
	for done = true; succeeded < len(t.pending) && t.pending[succeeded].work <= work; succeeded++ {
		next := t.pending[succeeded]
		done, err = next.trailer.Finished(next.number)
		if !done || err != nil {
			break
		}
	}
	t.pending = slices.Delete(t.pending, 0, succeeded)
	t.any.Store(len(t.pending) > 0)
	return done && err == nil, err
}
