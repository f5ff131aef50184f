package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

// noticeable is how long a call lasts before it counts as a wait. A busy job is in some call at most times.
const noticeable = time.Second

// wait is a call that a rank has been in for a noticeable time.
type wait struct {
	call    string
	waited  time.Duration
	awaited []int
	// newcomers is how many ranks a Grow still lacks.
	newcomers int
	// queued says that the call is behind other work on its stream.
	onStream, queued bool
}

func analyse(survey health.Survey) (Job, error) {
	job := Job{Name: survey.Name, ID: survey.ID, Size: len(survey.Ranks), Ranks: []Rank{}, Communicators: []Communicator{}, time: survey.Time}
	groups, err := groupsOf(survey)
	if err != nil {
		return job, err
	}
	for rank, surveyed := range survey.Ranks {
		job.Ranks = append(job.Ranks, newRank(rank, surveyed))
		if survey.Err != nil {
			job.Error, job.Ranks[rank].Rank = survey.Err.Error(), surveyed.ID
		}
	}
	for _, g := range groups {
		g.summarise(&job)
		for member, report := range g.reports {
			// A rank that is short of descriptors, or of CPU time, does not answer either.
			if report != nil && !report.Stale && job.Ranks[g.ranks[member]].State == Suspended {
				job.Ranks[g.ranks[member]].State = Running
			}
		}
	}
	waits := make([][]wait, job.Size)
	for _, g := range groups {
		g.addCallWaits(&job, waits)
		g.addRoundWaits(&job, waits)
	}
	for rank := range job.Ranks {
		slices.SortStableFunc(job.Ranks[rank].Calls, func(a, b Call) int { return a.Began.Compare(b.Began) })
		job.setState(&job.Ranks[rank], waits[rank])
	}
	job.findCauses()
	return job, nil
}

var lostStates = map[health.Status]State{health.Silent: Silent, health.Unreachable: Unreachable, health.Died: Died, health.Left: Left}

func newRank(rank int, surveyed health.SurveyedRank) Rank {
	r := Rank{Rank: rank, Host: surveyed.Host, PID: surveyed.PID, State: Running, Answered: surveyed.Answered, WaitingFor: []int{}, Calls: []Call{}}
	if surveyed.Status != health.Alive {
		r.State = lostStates[surveyed.Status]
	} else if !surveyed.Answered {
		r.State = Suspended
	}
	return r
}

func (j *Job) is(rank int, state State) bool { return rank != gone && j.Ranks[rank].State == state }

// awaitable turns members into ranks of the job. One that has left has done its part, or the call fails.
func (g *group) awaitable(job *Job, members []int) []int {
	var ranks []int
	for _, member := range members {
		if !job.is(g.ranks[member], Left) {
			ranks = append(ranks, g.ranks[member])
		}
	}
	return inJob(ranks)
}

func (g *group) addCallWaits(job *Job, waits [][]wait) {
	var stopped []int
	for member, rank := range g.ranks {
		if job.is(rank, Suspended) || job.is(rank, Silent) {
			stopped = append(stopped, member)
		}
	}
	behind := recorder.NewWaits(g.reports)
	for member, report := range g.reports {
		if report == nil || report.Failed || len(report.Current) == 0 || report.Waited < noticeable {
			continue
		}
		awaited := slices.Clone(behind.Awaited(member))
		for _, other := range stopped {
			if report.Begun && g.holdsUp(other, report.Current) {
				awaited = append(awaited, other)
			}
		}
		waits[g.ranks[member]] = append(waits[g.ranks[member]], wait{
			call: g.describe(report.Current...), waited: report.Waited, awaited: g.awaitable(job, awaited),
			onStream: report.Current[0].OnStream, queued: !report.Begun,
		})
	}
}

// holdsUp reports whether a member may have been stopped in the middle of its part in the calls.
func (g *group) holdsUp(member int, calls []recorder.Call) bool {
	report := g.reports[member]
	return report != nil && slices.ContainsFunc(calls, func(call recorder.Call) bool {
		if call.Place().IsMessages() {
			return call.Peer == member && len(report.Current) > 0
		}
		return report.In(recorder.Track{}).Ended < call.Index
	})
}

func (g *group) addRoundWaits(job *Job, waits [][]wait) {
	for member, round := range g.rounds {
		if round == nil || job.time.Sub(round.Since) < noticeable {
			continue
		}
		var absent []int
		for other, theirs := range g.rounds {
			rank := g.ranks[other]
			if round.Survivors && (job.is(rank, Died) || job.is(rank, Silent) || job.is(rank, Unreachable)) {
				continue
			}
			if theirs == nil || theirs.Number < round.Number || round.Survivors && !theirs.Survivors {
				absent = append(absent, other)
			}
		}
		rank, call := &job.Ranks[g.ranks[member]], g.describeRound(round)
		rank.logged = append(rank.logged, Call{Number: round.Number, Call: "job.Group's " + round.Step, Text: call, Began: round.Since})
		waits[rank.Rank] = append(waits[rank.Rank], wait{
			call: call, waited: job.time.Sub(round.Since), awaited: g.awaitable(job, absent), newcomers: round.Newcomers,
		})
	}
}

// setState shows the longest of the waits that matter most, and all the ranks that any of them awaits.
func (j *Job) setState(rank *Rank, waits []wait) {
	if rank.State != Running {
		return
	}
	if len(waits) == 0 {
		if last := rank.lastCall(); last != nil && slices.ContainsFunc(j.Communicators, func(c Communicator) bool { return c.Failed && c.ID == last.Communicator }) {
			rank.State = Failed
		}
		return
	}
	// A queued call has been made, so what the host waits for does not delay it. Another communicator's call on its stream may.
	if slices.ContainsFunc(waits, func(w wait) bool { return w.queued }) {
		waits = slices.DeleteFunc(waits, func(w wait) bool { return !w.onStream })
	}
	shown := slices.MaxFunc(waits, func(a, b wait) int {
		return cmp.Or(cmp.Compare(min(len(a.awaited), 1), min(len(b.awaited), 1)), cmp.Compare(a.waited, b.waited))
	})
	for _, w := range waits {
		rank.WaitingFor = append(rank.WaitingFor, w.awaited...)
	}
	rank.WaitingFor = inJob(rank.WaitingFor)
	rank.Call, rank.WaitedSeconds = shown.call, shown.waited.Seconds()
	switch {
	case len(rank.WaitingFor) > 0:
		rank.State = Waiting
	case shown.newcomers > 0:
		rank.State, j.Newcomers = Growing, max(j.Newcomers, shown.newcomers)
	case shown.queued:
		rank.State = StreamBusy
	default:
		rank.State = InCall
	}
}

func (r *Rank) lastCall() *Call {
	if len(r.Calls) == 0 {
		return nil
	}
	return &r.Calls[len(r.Calls)-1]
}

// findCauses follows all waits to the ranks that wait for no other. Waits that lead to none end in a circle.
func (j *Job) findCauses() {
	waiters := make([][]int, j.Size)
	for rank := range j.Ranks {
		for _, awaited := range j.Ranks[rank].WaitingFor {
			waiters[awaited] = append(waiters[awaited], rank)
		}
	}
	explained := make([]bool, j.Size)
	var explain func(rank int)
	explain = func(rank int) {
		if !explained[rank] {
			explained[rank] = true
			for _, waiter := range waiters[rank] {
				explain(waiter)
			}
		}
	}
	var causes []int
	for rank := range j.Ranks {
		if j.is(rank, Waiting) {
			continue
		}
		explain(rank)
		if waiters[rank] != nil {
			causes = append(causes, rank)
			if j.is(rank, Running) {
				j.Ranks[rank].State = Behind
			}
		}
	}
	// Ranks that only wait for a circle are not in it.
	for changed := true; changed; {
		changed = false
		for rank := range j.Ranks {
			if !explained[rank] && !slices.ContainsFunc(waiters[rank], func(waiter int) bool { return !explained[waiter] }) {
				explained[rank], changed = true, true
			}
		}
	}
	j.Deadlock = []int{}
	for rank := range j.Ranks {
		if !explained[rank] {
			j.Deadlock = append(j.Deadlock, rank)
		}
	}
	j.WaitingFor = inJob(append(causes, j.minority(j.Deadlock)...))
}

// minority leaves out the ranks of a call that more than half of them are in, unless that is all.
func (j *Job) minority(ranks []int) []int {
	callers := map[string]int{}
	for _, rank := range ranks {
		callers[j.Ranks[rank].Call]++
	}
	return slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return len(callers) > 1 && 2*callers[j.Ranks[rank].Call] > len(ranks) })
}
