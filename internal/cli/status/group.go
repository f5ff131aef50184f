package status

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

const (
	// listedCalls is how many of a rank's latest calls on each communicator the JSON has.
	listedCalls = 16
	// usualAfter is how many collectives it takes to say what is usual.
	usualAfter = 4
	// gone is the number of a rank that is no longer in the job.
	gone = -1
)

// group is a job.Group, with its communicator if it has one. Its slices are by member: the rank in the group.
type group struct {
	topic   string
	ranks   []int
	reports []*recorder.Report
	rounds  []*health.Round
	// among names the ranks, unless they are the whole job.
	among string
}

// groupsOf sorts the answers by group, the largest first, and puts their times on this machine's clock.
func groupsOf(survey health.Survey) ([]*group, error) {
	rankOf := map[int]int{}
	for rank, surveyed := range survey.Ranks {
		rankOf[surveyed.ID] = rank
	}
	groups := map[string]*group{}
	for rank, surveyed := range survey.Ranks {
		for _, answer := range surveyed.Answers {
			if groups[answer.Topic] == nil {
				groups[answer.Topic] = newGroup(answer, rankOf)
			}
			if err := groups[answer.Topic].add(rank, answer); err != nil {
				return nil, fmt.Errorf("the answer of rank %d (%s) is malformed: %w", rank, surveyed.Process, err)
			}
		}
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b *group) int {
		return cmp.Or(len(b.ranks)-len(a.ranks), cmp.Compare(a.topic, b.topic))
	}), nil
}

func newGroup(answer health.Answer, rankOf map[int]int) *group {
	size := len(answer.IDs)
	g := &group{topic: answer.Topic, ranks: slices.Repeat([]int{gone}, size), reports: make([]*recorder.Report, size), rounds: make([]*health.Round, size)}
	for member, id := range answer.IDs {
		if rank, ok := rankOf[id]; ok {
			g.ranks[member] = rank
		}
	}
	if ranks := inJob(g.ranks); len(ranks) < len(rankOf) {
		g.among = " among " + someRanks(ranks)
	}
	return g
}

// inJob returns those of the ranks that are not gone, sorted and each once.
func inJob(ranks []int) []int {
	ranks = slices.DeleteFunc(append([]int{}, ranks...), func(rank int) bool { return rank == gone })
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

func (g *group) add(rank int, answer health.Answer) error {
	member := slices.Index(g.ranks, rank)
	if member < 0 {
		return fmt.Errorf("it is not in the group %s", g.topic)
	}
	if answer.Name == health.RoundHandler {
		round := new(health.Round)
		err := json.Unmarshal(answer.Body, round)
		round.Since, g.rounds[member] = round.Since.Add(-answer.Ahead), round
		return err
	}
	g.reports[member] = new(recorder.Report)
	err := json.Unmarshal(answer.Body, g.reports[member])
	g.reports[member].Shift(answer.Ahead)
	return err
}

// describe names calls that were made together, with their peers and roots as ranks of the job.
func (g *group) describe(calls ...recorder.Call) string {
	calls = slices.Clone(calls)
	if calls[0].Peer < len(g.ranks) {
		calls[0].Peer = g.ranks[calls[0].Peer]
	}
	return formerRanks.Replace(recorder.DescribeGroup(calls)) + g.among
}

var formerRanks = strings.NewReplacer("rank -1", "a former rank", "root -1", "a former rank as root")

func (g *group) describeRound(round *health.Round) string {
	return fmt.Sprintf("job.Group's %s%s", round.Step, g.among)
}

// summarise adds the group's communicator and its calls to the job.
func (g *group) summarise(job *Job) {
	comm := Communicator{ID: g.topic, Ranks: g.ranks}
	lateness := g.lateness()
	for member, report := range g.reports {
		if report == nil {
			continue
		}
		rank := &job.Ranks[g.ranks[member]]
		figures := Member{Rank: rank.Rank, Totals: []Total{}}
		if report.In(recorder.Track{}).Made >= usualAfter {
			figures.LateSeconds = lateness[member].Seconds()
		}
		for _, t := range report.Totals {
			figures.Totals = append(figures.Totals, Total{t.Kind.String(), t.Calls, t.Bytes, t.Time.Seconds()})
		}
		comm.Library, comm.Failed = report.Library, comm.Failed || report.Failed
		comm.Members = append(comm.Members, figures)
		rank.LateSeconds = max(rank.LateSeconds, figures.LateSeconds)
		g.listCalls(rank, report)
	}
	if comm.Members != nil {
		job.Communicators = append(job.Communicators, comm)
	}
}

// lateness takes the same calls whether or not whole logs were asked for.
func (g *group) lateness() []time.Duration {
	latest := make([]*recorder.Report, len(g.reports))
	for member, report := range g.reports {
		if report != nil {
			latest[member] = &recorder.Report{Calls: report.Calls[max(len(report.Calls)-recorder.LatenessCalls, 0):]}
		}
	}
	return recorder.Lateness(latest)
}

func (g *group) listCalls(rank *Rank, report *recorder.Report) {
	// The current calls may be far behind the latest that are queued.
	calls := slices.Concat(report.Current, report.Calls)
	slices.SortStableFunc(calls, func(a, b recorder.Call) int { return cmp.Compare(a.Number, b.Number) })
	calls = slices.CompactFunc(calls, func(a, b recorder.Call) bool { return a.Number == b.Number })
	for i, c := range calls {
		call := Call{
			Communicator: g.topic, Number: c.Number, Call: c.Kind.String(), Text: g.describe(c),
			OnStream: c.OnStream, Finished: c.Ended != 0, Began: time.Unix(0, c.Began).UTC(),
		}
		if call.Finished {
			call.Ended = time.Unix(0, c.Ended).UTC()
		}
		rank.logged = append(rank.logged, call)
		if i >= len(calls)-listedCalls || len(report.Current) > 0 && c.Number == report.Current[0].Number {
			rank.Calls = append(rank.Calls, call)
		}
	}
}
