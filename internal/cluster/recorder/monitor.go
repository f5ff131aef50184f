package recorder

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
)

const (
	// firstExam is how long a call waits before the ranks' logs are compared. That is repeated ever less often.
	firstExam = 250 * time.Millisecond
	// longestStep is the most that one look at the log adds to a wait, so that the time for
	// which a scheduler has suspended the whole job does not count.
	longestStep = 10 * wait.MaxSleep
	// auditEvery is how often calls are compared between machines where the library does not do that.
	auditEvery = time.Second
)

// monitor is the recorder's subscription to the health service. The watcher's goroutine owns all but the atomic fields.
type monitor struct {
	polling, examining health.Task
	poll               func()
	lookedAt           time.Time

	// These are about the oldest call that has not ended.
	oldest           uint64
	waited, nextExam time.Duration
	warned           bool
	unexplained      time.Duration // how long it has needed a lost rank that may have done its part
	undelivered      time.Duration // how long it has needed one that has done so

	closed map[int]*Report // the last reports of ranks of other machines

	audited   atomic.Uint64 // the calls that were made by the latest audit
	auditedAt time.Time

	bridge atomic.Pointer[Bridge]
}

func (r *Recorder) startMonitor() (stop func()) {
	r.monitor.lookedAt, r.monitor.auditedAt = time.Now(), time.Now()
	r.monitor.poll = func() { r.tracker.poll(r) }
	r.monitor.closed = map[int]*Report{}
	r.monitor.nextExam = firstExam + r.perRank()
	unsubscribe := r.view.WatchEvery(r.period, r.check)
	return func() {
		unsubscribe()
		r.monitor.polling.Wait()
		r.monitor.examining.Wait()
	}
}

// period spares an idle rank most wake-ups, unless something has to be timed or polled.
func (r *Recorder) period() time.Duration {
	if r.config.Checks != ChecksAll || r.config.Watchdog > 0 || r.tracker.used.Load() || r.monitor.unexplained > 0 {
		return wait.MaxSleep
	}
	return wait.IdleSleep
}

func (r *Recorder) check() {
	m, now := &r.monitor, time.Now()
	step := min(now.Sub(m.lookedAt), longestStep)
	m.lookedAt = now
	r.log.beat.Store(wait.Cycles())
	if r.comm.Err() != nil {
		r.log.failed.Store(true)
		return
	}
	if r.tracker.active.Load() {
		m.polling.Try(m.poll)
	}
	oldest, pending := r.oldest()
	if oldest != m.oldest || !pending {
		m.oldest, m.warned = oldest, false
		m.waited, m.unexplained = 0, 0
		m.nextExam = firstExam + r.perRank()
	} else {
		m.waited += step
	}
	r.checkLosses(step)
	r.checkDropped(step)
	r.checkUnseen(step)
	switch {
	case r.config.Watchdog > 0 && m.waited >= r.config.Watchdog:
		m.examining.Try(func() { r.expire(oldest) })
	case m.waited >= r.config.WarnAfter && !m.warned:
		m.warned = m.examining.Try(func() { r.warn(oldest) })
	case m.waited >= m.nextExam && m.examining.Try(func() { r.abortIfFatal(inquiry{routine: true}) }):
		m.nextExam = min(4*m.nextExam+firstExam, m.nextExam+health.WarnAfter)
	case r.needsAudit() && now.Sub(m.auditedAt) >= r.auditPeriod() && m.examining.Try(func() { r.audit(inquiry{routine: true}) }):
		m.auditedAt = now
	}
}

func (r *Recorder) stillWaits(number uint64) bool {
	oldest, pending := r.oldest()
	return pending && oldest == number
}

func (r *Recorder) abortIfFatal(q inquiry) finding {
	f := r.examine(q)
	if f.Fatal {
		r.comm.Abort(f.err())
	}
	return f
}

func (r *Recorder) expire(number uint64) {
	cause := r.blameWait("was stopped by the watchdog", fmt.Errorf("its limit is %v (HALYARD_WATCHDOG)", r.config.Watchdog))
	if r.stillWaits(number) {
		r.comm.Abort(cause)
	}
}

func (r *Recorder) warn(number uint64) {
	f := r.abortIfFatal(inquiry{})
	current := r.report(r.rank, Query{}).Current
	if f.Fatal || !r.stillWaits(number) {
		return
	}
	fields := []any{"rank", r.view.JobRank(r.rank), "waited", r.config.WarnAfter}
	if current != nil {
		fields = append(fields, "call", DescribeGroup(current))
	}
	if f.Awaited != "" {
		fields = append(fields, "awaiting", f.Awaited)
	}
	cause := "all ranks have begun the call"
	if f.Rank >= 0 {
		cause = fmt.Sprintf("rank %d %s", f.Rank, f.Text)
	}
	cmp.Or(r.config.Logger, slog.Default()).Warn("halyard: still waiting for other ranks; halyard status shows them all", append(fields, "cause", cause)...)
}

// isAudited reports whether a library that compares no calls joins this rank with other machines.
func (r *Recorder) isAudited() bool {
	bridge := r.monitor.bridge.Load()
	return r.config.Checks == ChecksNothing && len(r.memory.local) < r.view.Size() || bridge != nil && bridge.WideIsland
}

// needsAudit reports whether calls have been made that nothing has compared between machines.
func (r *Recorder) needsAudit() bool {
	return r.isAudited() && atomic.LoadUint64(&r.log.made) > r.monitor.audited.Load()
}

func (r *Recorder) auditPeriod() time.Duration {
	return min(auditEvery+2*r.perRank(), r.view.Heartbeat()/2)
}

// audit aborts the communicator if calls differ. The reports that it shares with other ranks are
// all taken after it began, so they have this rank's calls.
func (r *Recorder) audit(q inquiry) {
	made := atomic.LoadUint64(&r.log.made)
	if f := r.abortIfFatal(q); !f.Fatal && !f.skipped {
		r.monitor.audited.Store(made)
	}
}
