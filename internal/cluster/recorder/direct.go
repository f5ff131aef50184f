package recorder

import (
	"context"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/wait"
)

// Direct is a built-in library that compares calls by itself, and is so fast that logging one
// beforehand would show. It logs a call once it has told its peers, while their answers travel.
type Direct interface {
	// RunDirect is Run for one blocking call. It calls [Recorder.Log] once, before it first waits.
	RunDirect(ctx context.Context, calls []driver.Call, r *Recorder) error
}

// IsDirect reports whether [Recorder.RunDirect] can take the place of Begin, the library's Run and End.
func (r *Recorder) IsDirect(calls []driver.Call) bool { return len(calls) == 1 && r.direct != nil }

// RunDirect holds the call's place in the log until the library has written it.
func (r *Recorder) RunDirect(ctx context.Context, calls []driver.Call) error {
	l := r.log
	r.mu.Lock()
	number := l.made
	if err := r.direct.RunDirect(ctx, calls, r); err != nil {
		return r.End(ctx, &Ticket{first: number, last: number + 1}, err)
	}
	switch e := l.entry(number); {
	case l.made != number+1: // another goroutine has made a call
		r.end(number, number+1)
	case l.brief == number+1 && number%briefSample != 0 && l.briefCycles != 0:
		e.ended = e.began + l.briefCycles
	default:
		l.endOne(number)
	}
	return nil
}

// Log is for [Direct.RunDirect].
func (r *Recorder) Log(call *driver.Call) {
	r.log.append(call, 0, r.rank, wait.Cycles(), 0)
	r.mu.Unlock()
}

// Brief is for a library that knows that the running call was small and has hardly waited. Most
// such calls are given the time of an earlier one, since reading the clock would show in theirs.
func (r *Recorder) Brief() { r.log.brief = r.log.made }
