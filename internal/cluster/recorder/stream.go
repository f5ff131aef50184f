package recorder

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
)

// tracker follows the calls on streams, by the library's counts.
//
// mu guards the fields below it, and is not held while the library is asked.
type tracker struct {
	library driver.Tracker // nil if it has no counts
	// used says that a call has ever been queued, and active that one still is.
	used, active atomic.Bool
	asking       lifetime.Holds // ends before the library is closed

	mu       sync.Mutex
	queued   []group // in the order in which they run
	finished uint64  // the number of groups before those
}

// group is the calls from first to before last.
type group struct {
	first, last uint64
	head        entry // that of first, which the log may overwrite
}

func (k *tracker) add(r *Recorder, g group) {
	if k.library == nil {
		r.end(g.first, g.last)
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.queued = append(k.queued, g)
	k.active.Store(true)
	if !k.used.Load() {
		k.used.Store(true)
		r.view.Wake()
	}
}

// poll brings the log up to date. The library may call the device's driver.
func (k *tracker) poll(r *Recorder) {
	if !k.active.Load() || k.asking.Hold() != nil {
		return
	}
	begun, finished := k.library.Progress()
	k.asking.Release()
	k.mu.Lock()
	defer k.mu.Unlock()
	done := min(max(finished, k.finished)-k.finished, uint64(len(k.queued)))
	for _, g := range k.queued[:done] {
		r.end(g.first, g.last)
	}
	k.queued, k.finished = slices.Delete(k.queued, 0, int(done)), k.finished+done
	k.active.Store(len(k.queued) > 0)
	r.mu.Lock()
	defer r.mu.Unlock()
	l, next, blocked := r.log, r.log.made, uint64(0)
	if len(k.queued) > 0 {
		next = k.queued[0].first
		if begun <= k.finished {
			blocked = next + 1
		}
	}
	if done > 0 {
		l.skipTo(next) // blocking calls may have overwritten each other since
	}
	if len(k.queued) > 0 && l.oldest == next {
		l.head = k.queued[0].head
	}
	if done > 0 || blocked != 0 {
		atomic.StoreUint64(&l.moved, wait.Cycles())
	}
	atomic.StoreUint64(&l.blocked, blocked)
}

// pollBriefly is poll on the way to an abort. The driver may hold a query up for as long as
// a free waits for the very call that is to be aborted.
func (k *tracker) pollBriefly(r *Recorder) {
	if !k.active.Load() {
		return
	}
	polled := make(chan struct{})
	go func() {
		defer close(polled)
		if r.readers.Hold() == nil {
			defer r.readers.Release()
			k.poll(r)
		}
	}()
	select {
	case <-polled:
	case <-time.After(firstExam):
	}
}

// givenUp is a wait on a stream that has ended before a call.
type givenUp struct {
	number uint64 // of the call
	cause  error
	at     time.Time
}

// dependency is the recorder as a stream knows it.
type dependency Recorder

func (d *dependency) Err() error { return (*Recorder)(d).Reported(d.comm.Err()) }

func (d *dependency) Abort(cause error) { d.comm.Abort(cause) }

func (d *dependency) Waited(ctx context.Context, result error) error {
	r := (*Recorder)(d)
	if r.readers.Hold() != nil {
		return result
	}
	defer r.readers.Release()
	if bridge := r.monitor.bridge.Load(); bridge != nil && result != nil {
		result = bridge.Agreed(ctx, result)
	}
	r.tracker.poll(r)
	oldest, pending := r.oldest()
	if result == nil || !pending || ctx.Err() == nil || r.comm.Err() != nil {
		r.givenUp.Store(nil)
		return result
	}
	// A program that polls with short timeouts must not have all ranks asked each time.
	last := r.givenUp.Load()
	if last == nil || last.number != oldest || time.Since(last.at) > firstExam || !errors.Is(last.cause, context.Cause(ctx)) {
		last = &givenUp{oldest, r.Explain(ctx, result), time.Now()}
		r.givenUp.Store(last)
	}
	return wait.Ended(ctx, last.cause)
}

func (d *dependency) Abandon() { (*Recorder)(d).Abandon(0) }

// Abandon aborts the communicator if the last wait on a stream has given up on a call, and that
// has not finished by the end of the grace. Closing what the call uses would only wait in vain.
func (r *Recorder) Abandon(grace time.Duration) {
	last := r.givenUp.Load()
	if last == nil || r.readers.Hold() != nil {
		return
	}
	defer r.readers.Release()
	if !wait.AtMost(grace, func() bool {
		r.tracker.poll(r)
		oldest, _ := r.oldest()
		return oldest > last.number || r.comm.Err() != nil
	}) {
		r.comm.Abort(last.cause)
	}
}

// oldest returns the number of the first call that has not ended, and whether there is one.
func (r *Recorder) oldest() (number uint64, pending bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log.advance()
	return r.log.oldest, r.log.oldest < r.log.made
}
