package recorder

import (
	"context"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/wait"
)

// Direct is a built-in library that compares calls by itself, and is so fast that logging one
// beforehand would show. It logs a call once it has told its peers, while their answers travel.
type Direct interface {
	// RunDirect is Run for one blocking call. It calls [Recorder.Log] once, before it first waits.
	RunDirect(ctx context.Context, calls []driver.Call, r *Recorder) error
	// AllReduceShort runs and logs a checked call, or does nothing. The recorder may be nil.
	AllReduceShort(ctx context.Context, r *Recorder, send, recv unsafe.Pointer, size int, t driver.DataType, op driver.Op) (done bool, err error)
}

// IsDirect reports whether [Recorder.RunDirect] can take the place of Begin, the library's Run and End.
func (r *Recorder) IsDirect(calls []driver.Call) bool { return len(calls) == 1 && r.direct != nil }

// RunDirect has the library run and log one call.
func (r *Recorder) RunDirect(ctx context.Context, calls []driver.Call) error {
	number := r.Reserve()
	return r.Finish(ctx, number, r.direct.RunDirect(ctx, calls, r))
}

// Reserve holds the next place in the log until Log or Unreserve.
func (r *Recorder) Reserve() (number uint64) {
	r.mu.Lock()
	return r.log.made
}

// Unreserve is for a call that is not made.
func (r *Recorder) Unreserve() { r.mu.Unlock() }

// Log writes a call into the reserved place. Finish follows.
func (r *Recorder) Log(call *driver.Call) {
	r.log.append(call, 0, r.rank, wait.Cycles(), 0)
	r.mu.Unlock()
}

// Brief is for a library that knows that the running call was small and has hardly waited. Most
// such calls are given the time of an earlier one like them, since reading the clock would show in theirs.
func (r *Recorder) Brief() { r.log.brief = r.log.made }

// Finish returns the result of that call, given the library's.
func (r *Recorder) Finish(ctx context.Context, number uint64, err error) error {
	l := r.log
	switch e := l.entry(number); {
	case err != nil:
		return r.End(ctx, &Ticket{first: number, last: number + 1}, err)
	case l.made != number+1: // another goroutine has made a call
		r.end(number, number+1)
	case l.brief == number+1 && number%briefSample != 0 && e.what == l.sample.what && e.count == l.sample.count:
		e.ended = e.began + l.sample.cycles
	default:
		l.endOne(number)
	}
	return nil
}
