package recorder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
)

const (
	examineHandler = "examine"
	// gatherTimeout bounds one round of asking all ranks.
	gatherTimeout = time.Second
	// majorityTimeout is how long ranks that differ wait for the others, to see who is in the minority.
	majorityTimeout = 2 * time.Second
	// provenAfter is how long ranks must have waited for each other in calls that a library may finish alone.
	provenAfter = time.Second
	// settledAfter is how long they must have waited in any call. A log is read while its rank
	// runs, so the counts in a report may lack what the rank did just before a younger call.
	settledAfter = wait.MaxSleep
)

// finding is what all ranks' logs say about one rank's wait.
type finding struct {
	// Rank is the one at fault, or -1, and Text what it has done or left undone.
	Rank int    `json:"rank"`
	Text string `json:"text,omitempty"`
	// Fatal says that calls differ or are in a deadlock, and Vague that Text does not show the calls.
	Fatal bool `json:"fatal,omitempty"`
	Vague bool `json:"vague,omitempty"`
	// Behind says that Rank has reported, and has not come as far.
	Behind bool `json:"behind,omitempty"`
	// Awaited names the ranks that the asker waits for.
	Awaited string `json:"awaited,omitempty"`

	skipped bool // nobody has looked
}

// inquiry is the question of a rank that wants a finding.
type inquiry struct {
	Rank int `json:"rank"`
	// Certain says that the library has found that the calls cannot go on.
	Certain bool `json:"certain,omitempty"`
	// routine says that the asker tries again later, and so need not gather by itself.
	routine bool
}

// examiner keeps the latest reports, so that ranks that ask at once share them. mu is held while it gathers.
type examiner struct {
	mu       sync.Mutex
	began    time.Time
	reports  []*Report
	mismatch *mismatch
	// decideBy ends the wait for a majority, from when calls were first seen to differ.
	decideBy time.Time
}

// examine has the lowest rank that answers do the work, if the ranks are on several machines.
// Each asking all the others would take connections by the square of their number.
func (r *Recorder) examine(q inquiry) (f finding) {
	const tries = 2
	q.Rank = r.rank
	tried := 0
	for rank := 0; rank < r.rank && tried < tries && len(r.memory.local) < r.view.Size(); rank++ {
		if r.view.Status(rank) != health.Alive || r.view.Note(rank, closingNote) != nil {
			continue
		}
		if r.view.Ask(context.Background(), rank, examineHandler, q, &f) == nil && f.Rank < r.view.Size() {
			return f
		}
		tried++
	}
	if q.routine && tried > 0 { // they may be overloaded, which all ranks gathering would make worse
		return finding{Rank: -1, skipped: true}
	}
	return r.find(q)
}

func (r *Recorder) answerExamine(about int, question json.RawMessage) any {
	var q inquiry
	if about != r.rank || json.Unmarshal(question, &q) != nil || q.Rank < 0 || q.Rank >= r.view.Size() {
		return nil
	}
	return r.find(q)
}

func (r *Recorder) find(q inquiry) finding {
	asked, e := time.Now(), &r.examiner
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.reports == nil || asked.After(e.began) {
		e.began = time.Now()
		e.reports, e.mismatch = r.compareAll()
	}
	if m := e.mismatch; m != nil {
		return finding{Rank: m.rank, Text: m.text + r.about(m.rank, e.reports), Fatal: true, Vague: m.vague}
	}
	waits := NewWaits(e.reports)
	f := finding{Rank: -1}
	if awaited := waits.Awaited(q.Rank); awaited != nil {
		f.Awaited = format.Ranks(awaited)
	}
	causes, circle := waits.Causes(q.Rank)
	if circle != nil && (q.Certain || isProven(e.reports, circle)) {
		f.Rank, f.Text = describeDeadlock(e.reports, waits, circle)
		f.Fatal = true
	} else {
		f.Rank, f.Text = describeCause(e.reports, causes, q.Rank)
		f.Behind = slices.Contains(causes, f.Rank) && e.reports[f.Rank] != nil
	}
	if f.Rank >= 0 {
		f.Text += r.about(f.Rank, e.reports)
	}
	return f
}

// compareAll asks for little at first, and for whole logs only once it knows that calls differ.
func (r *Recorder) compareAll() ([]*Report, *mismatch) {
	reports := r.gather(func(int) *Query { return &Query{} })
	places := placesToCompare(reports)
	marks := slices.Clone(reports)
	for rank, more := range r.gather(func(rank int) *Query {
		if places[rank] == nil {
			return nil
		}
		return &Query{At: places[rank]}
	}) {
		if more != nil {
			marks[rank] = &Report{Progress: reports[rank].Progress, Calls: more.Calls}
		}
	}
	found := compare(marks).firstMismatch()
	e := &r.examiner
	if found != nil && e.decideBy.IsZero() {
		e.decideBy = time.Now().Add(majorityTimeout)
	}
	for ; found != nil; time.Sleep(2 * wait.MaxSleep) {
		whole := r.gather(func(rank int) *Query {
			if reports[rank] == nil {
				return nil
			}
			return &Query{Last: Capacity}
		})
		better := compare(whole).firstMismatch()
		if better == nil {
			break // a rank has stopped answering
		}
		reports, found = whole, better
		if !found.open || time.Now().After(e.decideBy) || r.comm.Err() != nil {
			break
		}
	}
	return reports, found
}

// gather returns each rank's report, or nil. It skips the ranks with no query.
func (r *Recorder) gather(queryFor func(rank int) *Query) []*Report {
	ctx, cancel := context.WithTimeout(context.Background(), gatherTimeout+r.perRank())
	defer cancel()
	reports := make([]*Report, r.view.Size())
	answers := r.view.Gather(ctx, CallsHandler, func(rank int) any {
		query := queryFor(rank)
		if query == nil {
			return nil
		}
		if r.memory.isLocal(rank) {
			reports[rank] = r.report(rank, *query)
			return nil
		}
		return query
	})
	for rank, answer := range answers {
		if answer.Body != nil && json.Unmarshal(answer.Body, &reports[rank]) == nil {
			reports[rank].Shift(answer.Ahead)
		} else if reports[rank] == nil && queryFor(rank) != nil {
			reports[rank] = r.closingReport(rank)
		}
	}
	return reports
}

// perRank is what the times of an examination grow by in a large communicator.
func (r *Recorder) perRank() time.Duration {
	return time.Duration(r.view.Size()-len(r.memory.local)) * 2 * time.Millisecond
}

// Lateness asks all ranks for their calls, and returns [Lateness].
func (r *Recorder) Lateness() ([]time.Duration, error) {
	if err := r.readers.Hold(); err != nil {
		return nil, err
	}
	defer r.readers.Release()
	reports := r.gather(func(int) *Query { return &Query{Last: LatenessCalls} })
	if rank := slices.Index(reports, nil); rank >= 0 {
		return nil, r.view.Blame(rank, errs.New(errs.ErrPeerLost, "does not answer"))
	}
	return Lateness(reports), nil
}

// LatenessCalls is the number of latest calls that lateness is taken from.
const LatenessCalls = 256

// about ends a sentence that names a rank.
func (r *Recorder) about(rank int, reports []*Report) string {
	last := ""
	if report := reports[rank]; report != nil && len(report.Calls) > 0 {
		last = "; its last call is " + report.Calls[len(report.Calls)-1].Numbered()
	} else if report != nil && !report.Closing {
		last = "; it has made no call"
	}
	return fmt.Sprintf(" (%s%s)", r.view.Who(rank), last)
}

// isProven allows for a library that finishes a Send, say, before its counterpart has begun.
func isProven(reports []*Report, circle []int) bool {
	needsCounterparts := func(c Call) bool {
		return c.Kind == driver.Recv || c.Kind == driver.Barrier || c.Kind == driver.AllReduce && c.Count > 0
	}
	return !slices.ContainsFunc(circle, func(rank int) bool {
		report := reports[rank]
		mayFinishAlone := len(report.Current) > 1 || !needsCounterparts(report.Current[0])
		return report.Waited < settledAfter || mayFinishAlone && (report.Waited < provenAfter || report.Stale)
	})
}

// describeDeadlock lays it to the rank of the circle whose kind of call the fewest ranks wait in.
// A collective counts for one more, since the ranks that are still to come will make it too.
func describeDeadlock(reports []*Report, waits *Waits, circle []int) (rank int, text string) {
	const longest = 8
	waiting := map[driver.Kind]int{}
	for _, report := range reports {
		if report != nil && len(report.Current) > 0 {
			waiting[report.Current[0].Kind]++
		}
	}
	for kind := range waiting {
		if kind != driver.Send && kind != driver.Recv {
			waiting[kind]++
		}
	}
	slices.Sort(circle)
	rank = circle[0]
	var steps []string
	for i, member := range circle {
		current := reports[member].Current
		if waiting[current[0].Kind] <= waiting[reports[rank].Current[0].Kind] {
			rank = member
		}
		if i < longest {
			steps = append(steps, fmt.Sprintf("rank %d waits in %s for %s", member, DescribeGroup(current), format.Ranks(waits.Awaited(member))))
		}
	}
	return rank, "is in a deadlock: " + strings.Join(steps, "; ")
}

// DescribeGroup names calls that were made together.
func DescribeGroup(calls []Call) string {
	if len(calls) == 1 {
		return calls[0].Numbered()
	}
	return fmt.Sprintf("a group of %d calls from %s on", len(calls), calls[0].Numbered())
}

// describeCause prefers a rank that is known to be behind to one that only does not answer.
func describeCause(reports []*Report, causes []int, asker int) (rank int, text string) {
	if own := reports[asker]; len(causes) == 0 && own != nil && own.Current != nil && !own.Begun {
		causes = []int{asker}
	}
	isBlocked := func(r *Report) bool { return r.Current != nil && !r.Begun }
	for _, rank := range causes {
		switch report := reports[rank]; {
		case report == nil:
		case report.Closing:
			return rank, "is behind, and has closed the communicator"
		case report.Stale:
			return rank, "is behind, and seems to be suspended"
		case !isBlocked(report):
			return rank, "is behind"
		}
	}
	for _, rank := range causes {
		if report := reports[rank]; report != nil {
			return rank, "is behind: its stream is busy with other work before " + DescribeGroup(report.Current)
		}
	}
	if len(causes) > 0 {
		return causes[0], "does not answer, so it may be suspended or cut off"
	}
	if rank := slices.IndexFunc(reports, func(r *Report) bool { return r != nil && r.Stale && r.Current != nil }); rank >= 0 {
		return rank, "seems to be suspended"
	}
	return -1, ""
}

func (f finding) err() *errs.RankError {
	return &errs.RankError{Rank: f.Rank, Err: errs.New(errs.ErrInvalidArgument, "%s", f.Text)}
}

// Explain is [driver.Config.Explain].
func (r *Recorder) Explain(ctx context.Context, cause error) error {
	gaveUp := ctx.Err() != nil && (errors.Is(cause, ctx.Err()) || errors.Is(cause, context.Cause(ctx)))
	if gaveUp {
		cause = fmt.Errorf("gave up: %w", context.Cause(ctx))
	}
	if r == nil || r.readers.Hold() != nil {
		return cause
	}
	defer r.readers.Release()
	switch {
	case r.comm == nil || r.comm.Err() != nil:
		return cause
	case gaveUp:
		return r.blameWait("gave up", context.Cause(ctx))
	case errors.Is(cause, errs.ErrInvalidArgument):
		return r.blameDifference(cause)
	default:
		return r.withLastCall(cause)
	}
}

// blameWait names the rank that a wait has been for, if any is behind.
func (r *Recorder) blameWait(what string, why error) error {
	r.tracker.pollBriefly(r)
	f := r.examine(inquiry{})
	if f.Fatal {
		return f.err()
	}
	if current := r.report(r.rank, Query{}).Current; current != nil {
		what += " in " + DescribeGroup(current)
	}
	if f.Awaited != "" {
		what += ", waiting for " + f.Awaited
	}
	if f.Rank < 0 {
		return fmt.Errorf("%s: %w", what, why)
	}
	return &errs.RankError{Rank: f.Rank, Err: fmt.Errorf("%s; rank %d %s: %w", f.Text, r.rank, what, why)}
}

// blameDifference keeps what the library has found, unless the logs tell more.
func (r *Recorder) blameDifference(cause error) error {
	f := r.examine(inquiry{Certain: true})
	// A rank may have yet to log the call or to see its stream reach it, or have overwritten it until its earlier calls have finished.
	showsInLogs := errors.Is(cause, ErrDiffers) || errors.Is(cause, ErrDeadlock)
	for deadline := time.Now().Add(majorityTimeout); showsInLogs && !f.Fatal && r.comm.Err() == nil && time.Now().Before(deadline); {
		time.Sleep(wait.MaxSleep)
		f = r.examine(inquiry{Certain: true})
	}
	if f.Fatal && (!f.Vague || errors.Is(cause, ErrDiffers)) && !errors.Is(cause, errConfusable) {
		return f.err()
	}
	blame := &errs.RankError{Rank: r.rank, Err: cause}
	if named, ok := cause.(*errs.RankError); ok { //nolint:errorlint // one that is wrapped may count the ranks of another group
		blame = named
	}
	reports := r.gather(func(rank int) *Query {
		if rank != blame.Rank {
			return nil
		}
		return &Query{}
	})
	return &errs.RankError{Rank: blame.Rank, Err: fmt.Errorf("%w%s", blame.Err, r.about(blame.Rank, reports))}
}
