package p2p

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// ErrCancelled is the outcome of an operation that was cancelled in time. It is of class [errs.ErrAborted].
var ErrCancelled = errs.New(errs.ErrAborted, "the operation was cancelled")

var (
	errInFlight    = errs.New(errs.ErrBusy, "the transfer is still in flight")
	errNeverPosted = invalid("the transfer has not been posted")
)

// Op is a kind of operation.
type Op uint8

// The operations. A transfer is a Write or a Read.
const (
	Write Op = iota + 1
	Read
	Send
	Recv
)

func (op Op) String() string {
	if op < Write || op > Recv {
		return "no operation"
	}
	return [...]string{Write: "Write", Read: "Read", Send: "Send", Recv: "Recv"}[op]
}

// Report says where an operation's outcome goes, besides its own Done and Wait. Its data
// is visible first, then its completion, and then its count.
type Report struct {
	// Queue asks for a [Completion]. Its place is reserved at the post, which a full
	// queue refuses with [errs.ErrBusy].
	Queue bool
	// ID comes back in the completion.
	ID      uint64
	Counter *Counter
	// Lazy lets the peer hold back its acknowledgement of a small send or write, for about
	// a millisecond, to go with whatever it sends next. Where an answer is expected, that
	// halves the traffic. Wait asks for it at once, if the operation has left.
	Lazy bool
}

// Completion is the outcome of one operation.
type Completion struct {
	ID uint64
	Op Op
	// Peer is the other end. It is nil for a receive from any peer that matched nothing.
	Peer *Peer
	// Tag is the message's own, and Len its full length even if it was truncated. For a
	// transfer, Len is that of all its pieces.
	Tag Tag
	Len int
	Err error
}

// operation is what all posted work has in common: it finishes exactly once for each post.
// running changes only under mu, and counts as engine work while it is set.
type operation struct {
	engine   *Engine
	peer     *Peer  // nil for a receive from any
	call     string // what the user called, for errors
	policy   *wait.Policy
	running  atomic.Bool
	long     atomic.Bool // waiting for it is not worth a spin
	lazy     atomic.Bool // the peer may be holding back its reply
	finished wait.Notifier

	mu      sync.Mutex
	report  Report
	outcome Completion
}

func (o *operation) init(e *Engine, peer *Peer, call string) {
	o.engine, o.peer = e, peer
	o.call, o.policy = call, &e.policy
}

// begin accepts the operation, or refuses it with no trace. The caller holds mu.
func (o *operation) begin(report Report, expected Completion) error {
	e := o.engine
	if report.Counter != nil && report.Counter.engine != e {
		return invalid("the counter was not made by this engine")
	}
	if err := e.work.Hold(); err != nil {
		return err
	}
	if report.Queue && e.reserved.Add(1) > int64(e.options.QueueSize) {
		e.reserved.Add(-1)
		e.work.Release()
		return errs.New(errs.ErrBusy, "all %d places in the completion queue are taken; read some", e.options.QueueSize)
	}
	expected.ID = report.ID
	o.report, o.outcome = report, expected
	o.long.Store(expected.Len > smallFrame)
	o.running.Store(true)
	return nil
}

// finish reports the outcome. The caller holds mu, so whoever learns of it in one way
// finds it in the others.
func (o *operation) finish(err error) {
	o.outcome.Err = o.outcome.Peer.wrap(o.call, err)
	if o.report.Queue {
		o.engine.completions.push(o.outcome)
	}
	if o.report.Counter != nil {
		o.report.Counter.count(o.outcome.Err)
	}
	if o.report.Lazy {
		o.lazy.Store(false)
	}
	o.running.Store(false)
	o.finished.Notify()
	o.engine.work.Release()
}

// Done reports, without blocking, whether the operation has finished, and its error if it failed.
func (o *operation) Done() (bool, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.running.Load() {
		return false, nil
	}
	return true, o.outcome.Err
}

// Wait returns the operation's error once it has finished. If ctx ends first, the
// operation goes on, and still uses its memory.
func (o *operation) Wait(ctx context.Context) error {
	if err := o.await(ctx); err != nil {
		return o.peer.wrap("Wait", err)
	}
	_, err := o.Done()
	return err
}

// await returns nil once the operation has finished, or else the error of ctx.
func (o *operation) await(ctx context.Context) error {
	done := func() bool { return !o.running.Load() }
	o.requestReply()
	long := o.long.Load()
	if done() || !long && o.engine.spinUntil(o.policy, o.peer, done) {
		return nil
	}
	if long {
		o.engine.endRest(o.peer)
		o.engine.longWaits.Add(1)
		defer o.engine.longWaits.Add(-1)
	}
	return o.finished.Await(ctx, context.Background(), done)
}

// awaitFor reports whether the operation has finished within the time, and before ctx has ended.
func (o *operation) awaitFor(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return o.await(ctx) == nil
}

// operationPool saves the usual blocking call an allocation. An operation is put back only after
// it has succeeded with no rendezvous or cancel, when nothing else can still refer to it.
type operationPool[T any] struct{ pool sync.Pool }

func (s *operationPool[T]) get() *T {
	if spare, ok := s.pool.Get().(*T); ok {
		return spare
	}
	return new(T)
}

func (s *operationPool[T]) put(spare *T) { s.pool.Put(spare) }

// waitOrStop is Wait for a blocking call, whose memory must be left alone once it returns.
func (o *operation) waitOrStop(ctx context.Context, stop func()) error {
	ended := o.await(ctx)
	if ended != nil {
		stop()
	}
	switch done, outcome := o.Done(); {
	case !done:
		return o.peer.wrap(o.call, ended)
	case ended != nil:
		return wait.Ended(ctx, outcome)
	default:
		return outcome
	}
}
