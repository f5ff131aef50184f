package device

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/halyard/halyard/errs"
)

// Dependency is something outside a stream that fails together with it while work
// of its is queued there, such as a communicator. Values must be comparable, and
// the methods must neither block nor call the stream.
type Dependency interface {
	// Err returns non-nil once the work cannot be trusted to have succeeded.
	Err() error
	// Abort is called when the stream fails, before any later work on it runs.
	Abort(cause error)
}

// Waiter is for a [Dependency] that follows the waits for its work. Its methods may block for
// about a second, and may query events.
type Waiter interface {
	// Waited is called as [Stream.Wait] returns, and returns the result to report. If ctx has
	// ended, that may say what the work has been waiting for.
	Waited(ctx context.Context, result error) error
	// Abandon is called when the last Wait has given up, and a Close is now held up by the
	// same work. It should abort that work, if the user has indeed given up on it.
	Abandon()
}

// abandonAfter is how long such a Close waits first.
const abandonAfter = 500 * time.Millisecond

// link binds a dependency to a range of the stream's work.
type link struct {
	dependency  Dependency
	first, last uint64
	submitting  int
}

// Submit is how a library puts work of its own on the stream. queue does so, through
// the stream's methods or its unsafe handle. Until that work has finished, the
// spans' memory stays in place, and the stream and dependency (which may be nil)
// fail together. A stream that is being captured refuses it; see [Stream.Capture].
func (s *Stream) Submit(dependency Dependency, spans []Span, queue func() error) error {
	if queue == nil {
		return invalid("the function is nil")
	}
	if err := s.life.Hold(); err != nil {
		return err
	}
	defer s.life.Release()
	if err := hold(spans); err != nil {
		return err
	}
	defer release(spans)
	if err := s.enqueue(func(work uint64) error { return s.beginSubmit(dependency, work) }); err != nil {
		return err
	}
	err := context.Cause(s.alive) // a failure just before the link was made did not see it
	if err == nil {
		err = queue()
	}
	s.queue.Lock()
	defer s.queue.Unlock()
	work := s.issued.next()
	for i := range spans {
		s.retain(work, &spans[i])
	}
	s.link(dependency, work, -1)
	return err
}

func (s *Stream) beginSubmit(dependency Dependency, work uint64) error {
	if s.capture != nil {
		return cannotCapture("the call needs the host each time that it runs")
	}
	s.link(dependency, work, 1)
	return nil
}

// link extends the dependency's range to the work.
func (s *Stream) link(dependency Dependency, work uint64, submitting int) {
	if dependency == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.links, func(l link) bool { return l.dependency == dependency })
	if i < 0 {
		s.links, i = append(s.links, link{dependency: dependency, first: work}), len(s.links)
	}
	s.linked.Store(true)
	s.links[i].last = work
	s.links[i].submitting += submitting
}

// copyLinks lets dependencies be called without the lock.
func (s *Stream) copyLinks(scratch []link) []link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append(scratch, s.links...)
}

// checkLinks fails the stream if anything has failed that work up to that number depends on.
func (s *Stream) checkLinks(work uint64) {
	for _, l := range s.copyLinks(make([]link, 0, 8)) {
		if l.first > work {
			continue
		}
		if err := l.dependency.Err(); err != nil {
			s.fail(err, l.first)
		}
	}
}

// errAt returns the failure that affects the work, if there is one.
func (s *Stream) errAt(work uint64) error {
	if work > s.finished.Load() {
		s.checkUpstream(work)
	}
	if at := s.failedAt.Load(); at != 0 && at <= work {
		return context.Cause(s.alive)
	}
	return nil
}

// Err returns why the stream has failed, or nil.
func (s *Stream) Err() error { return s.errAt(s.issued.Load() + 1) }

// Abort fails the stream, and with it any collective or symmetric memory that has
// work pending there, which releases their waits. A plain [Stream.WaitValue] is
// released only by its value.
func (s *Stream) Abort(cause error) {
	s.fail(errs.New(errs.ErrAborted, "the stream was aborted: %w", cmp.Or(cause, errs.ErrAborted)), 0)
}

// fail marks the work from that number on as failed, except work that was seen to finish.
// It reports whether more work has failed than before.
func (s *Stream) fail(cause error, from uint64) (more bool) {
	s.mu.Lock()
	from = max(from, s.finished.Load()+1)
	s.cancel(cause)
	if at := s.failedAt.Load(); at == 0 || from < at {
		s.failedAt.Store(from)
		more = true
	}
	s.mu.Unlock()
	for _, l := range s.copyLinks(make([]link, 0, 8)) {
		if l.submitting > 0 || l.last >= from {
			l.dependency.Abort(fmt.Errorf("its stream failed: %w", context.Cause(s.alive)))
		}
	}
	return more
}
