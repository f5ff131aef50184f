package recorder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/job"
)

// Checks says how much of the comparing of calls a library does by itself.
type Checks int

// What libraries compare.
const (
	ChecksNothing Checks = iota
	// ChecksBetweenMachines is for the bridge, whose messages carry signatures. It also
	// notices by itself whether it needs a lost rank.
	ChecksBetweenMachines
	ChecksAll
)

// Config describes a communicator.
type Config struct {
	Group   *job.Group
	Library string
	Checks  Checks
	// Watchdog, if positive, is how long a call may take.
	Watchdog time.Duration
	// WarnAfter is how long a call waits before the logger is warned (default [health.WarnAfter]).
	WarnAfter time.Duration
	Logger    *slog.Logger
}

// Recorder is one rank's. Its methods are safe for concurrent use.
//
// Lock order: turn, the tracker's lock, then mu. mu guards the writing of log,
// and is held for nothing else but the first steps of a [Direct] call. Whoever reads the shared memory outside a call holds readers.
type Recorder struct {
	config Config
	view   *health.View
	rank   int
	comm   driver.Comm // nil until Start
	direct Direct      // comm, if it is one
	memory *memory
	log    *log
	links  []link // by rank
	// turn is held for a whole call, where the library does not compare calls: it must get them in the log's order.
	turn chan struct{}

	mu wait.SpinLock

	life     lifetime.Handle
	readers  lifetime.Holds
	tracker  tracker
	monitor  monitor
	examiner examiner
	unseen   unseen
	delivery delivery
	// givenUp is set while the last wait on a stream has ended before the call that it awaited.
	givenUp  atomic.Pointer[givenUp]
	final    atomic.Pointer[[]Total]
	reported atomic.Bool
}

// New is collective. A failure may be this rank's alone.
func New(ctx context.Context, config Config) (*Recorder, error) {
	config.WarnAfter = cmp.Or(config.WarnAfter, health.WarnAfter)
	r := &Recorder{config: config, view: health.Of(config.Group), rank: config.Group.Rank()}
	r.life.Init("recorder", 0)
	var err error
	r.memory, err = share(ctx, config.Group, config.Checks != ChecksAll)
	if err != nil {
		return nil, errors.Join(err, r.memory.close())
	}
	r.log = r.memory.log(r.rank)
	r.log.beat.Store(wait.Cycles())
	r.life.Defer(r.memory.close)
	r.life.Defer(func() error {
		r.final.Store(new(r.Totals()))
		r.readers.Drain(errs.ErrClosed)
		return nil
	})
	r.links = make([]link, config.Group.Size())
	if config.Checks == ChecksNothing {
		r.AddIsland(config.Group)
		r.turn = make(chan struct{}, 1)
	}
	return r, nil
}

// Start begins to watch the calls on the library's communicator, until Stop.
func (r *Recorder) Start(comm driver.Comm) (stop func() error) {
	r.comm = comm
	r.direct, _ = comm.(Direct)
	r.tracker.library, _ = comm.(driver.Tracker)
	r.tracker.queued = make([]group, 0, Capacity)
	stops := []func(){r.view.Handle(CallsHandler, r.answerCalls), r.view.Handle(examineHandler, r.answerExamine), r.startMonitor()}
	return func() error {
		for _, stop := range stops {
			stop()
		}
		r.tracker.poll(r)
		r.tracker.asking.Drain(errs.ErrClosed)
		return nil
	}
}

// Close frees the log. It follows the library's Close.
func (r *Recorder) Close() error { return r.life.Close() }

type contextKey struct{}

// With passes the recorder to the set-up of a built-in library.
func With(ctx context.Context, r *Recorder) context.Context {
	return context.WithValue(ctx, contextKey{}, r)
}

// From returns what was passed to With, or nil.
func From(ctx context.Context) *Recorder {
	r, _ := ctx.Value(contextKey{}).(*Recorder)
	return r
}

// Ticket is a group of calls while it is being issued. It can be used again, and then allocates nothing.
type Ticket struct {
	first, last uint64
	head        entry // that of first
	claims      []claim
	// oversize says that the group may have more messages for one peer than a ring has slots.
	oversize bool
	// matching gives the result of those that are matched while the library runs.
	matching chan error
}

func (r *Recorder) begin(t *Ticket, calls []driver.Call, flags what) {
	now := wait.Cycles()
	t.claims, t.oversize = t.claims[:0], r.memory.depth > 0 && len(calls) > r.memory.depth
	r.mu.Lock()
	t.first = r.log.made
	for i := range calls {
		r.log.keepHead()
		own := flags
		if i < len(calls)-1 {
			own |= continued
		}
		number := r.log.append(&calls[i], own, r.rank, now, r.partsBefore(&calls[i]))
		if i == 0 {
			t.head = *r.log.entry(t.first)
		}
		if r.memory.depth > 0 {
			r.addClaims(t, &calls[i], number, flags.phase())
		}
	}
	if r.memory.depth > 0 {
		for i := range calls { // a group's messages go first
			r.addParts(t, &calls[i])
		}
	}
	t.last = r.log.made
	r.mu.Unlock()
}

func (r *Recorder) end(first, last uint64) {
	now := wait.Cycles()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log.end(first, last, now)
}

// Begin logs blocking calls, and compares them with other ranks'. If it succeeds, the caller runs them and calls End.
func (r *Recorder) Begin(ctx context.Context, t *Ticket, calls []driver.Call) error {
	return r.beginInTurn(ctx, t, calls, 0)
}

func (r *Recorder) beginInTurn(ctx context.Context, t *Ticket, calls []driver.Call, flags what) error {
	if err := r.takeTurn(ctx); err != nil {
		return err
	}
	r.begin(t, calls, flags)
	err := r.match(ctx, t)
	if err != nil {
		r.endTurn()
	}
	return err
}

// End returns the result of blocking calls, given the library's.
func (r *Recorder) End(ctx context.Context, t *Ticket, err error) error {
	err = r.finishMatch(t, err)
	if err == nil && len(t.claims) > 0 {
		err = r.awaitMatch(ctx, t)
	}
	if err == nil || r.isRefusal(err) {
		r.end(t.first, t.last)
	} else {
		err = wait.Ended(ctx, err)
	}
	r.endTurn()
	return err
}

// EndSetUp is End for a set-up, whose refusal is a result that all ranks get.
func (r *Recorder) EndSetUp(t *Ticket) {
	if r.comm.Err() == nil {
		r.end(t.first, t.last)
	}
	r.endTurn()
}

// isRefusal reports whether the library has refused calls as it does on all ranks. If it has
// refused them on this one alone, the ranks' numbers no longer agree, so the communicator fails.
func (r *Recorder) isRefusal(err error) bool {
	if r.comm.Err() != nil {
		return false
	}
	if errors.Is(err, errs.ErrNotSupported) {
		return true
	}
	r.comm.Abort(fmt.Errorf("%w", err))
	return false
}

// Queue logs the calls, compares them with other ranks', and has the library queue them on the stream.
func (r *Recorder) Queue(ctx context.Context, t *Ticket, calls []driver.Call, stream *device.Stream, spans []device.Span) error {
	return r.queue(ctx, t, calls, stream, spans, onStream, func() error { return r.comm.Run(ctx, calls, stream) })
}

func (r *Recorder) queue(ctx context.Context, t *Ticket, calls []driver.Call, stream *device.Stream, spans []device.Span, flags what, run func() error) error {
	if err := r.takeTurn(ctx); err != nil {
		return err
	}
	defer r.endTurn()
	return stream.Submit((*dependency)(r), spans, func() error {
		r.begin(t, calls, flags)
		if err := r.match(ctx, t); err != nil {
			return err
		}
		err := run()
		if err == nil {
			r.tracker.add(r, group{t.first, t.last, t.head})
		} else if r.isRefusal(err) {
			r.end(t.first, t.last)
		}
		return r.finishMatch(t, err)
	})
}

func (r *Recorder) takeTurn(ctx context.Context) error {
	if r.turn == nil {
		return nil
	}
	select {
	case r.turn <- struct{}{}:
		return nil
	default:
	}
	watched, stop := wait.Watch(ctx, r.comm.Err)
	defer stop()
	select {
	case r.turn <- struct{}{}:
		return nil
	case <-watched.Done():
		return r.fail(ctx, context.Cause(watched))
	}
}

func (r *Recorder) endTurn() {
	if r.turn != nil {
		<-r.turn
	}
}

// fail aborts the communicator for a call that has begun, and returns the error that all ranks report.
func (r *Recorder) fail(ctx context.Context, err error) error {
	if r.comm.Err() == nil {
		r.comm.Abort(r.Explain(ctx, err))
	}
	return wait.Ended(ctx, cmp.Or(r.comm.Err(), err))
}

// Totals returns the counts by kind of call. After Close they are the last.
func (r *Recorder) Totals() []Total {
	if r.readers.Hold() != nil {
		return *r.final.Load()
	}
	defer r.readers.Release()
	r.tracker.poll(r)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log.advance()
	return r.log.readTotals(wait.NewClock())
}
