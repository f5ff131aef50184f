package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/cmdline"
)

// These keep a job of any size to one screen.
const (
	maxRows      = 6
	maxRankText  = 40
	maxProcesses = 4
	// maxStopped is for a job in which nothing else is to be shown.
	maxStopped = 128
)

// leastLateness is above what scheduling alone causes on an idle machine.
const leastLateness = time.Millisecond

// Text returns the report for people. The name is the one that was asked for, if any.
func (r *Report) Text(name string) string {
	if len(r.Jobs) == 0 && name != "" {
		return fmt.Sprintf("No job of yours named %s is running on this machine. Leave out the name to see all; halyard run gives each job a random one.\n", input.Quote(name))
	}
	if len(r.Jobs) == 0 {
		return "No job of yours is running on this machine.\n"
	}
	var jobs []string
	for _, job := range r.Jobs {
		lines := job.lines()
		for i, line := range lines {
			lines[i] = cmdline.Printable(line) + "\n"
		}
		jobs = append(jobs, strings.Join(lines, ""))
	}
	return strings.Join(jobs, "\n")
}

func (j *Job) title() string { return "Job " + input.Brief(cmp.Or(j.Name, j.ID)) }

func (j *Job) lines() []string {
	if j.Error != "" {
		return []string{
			fmt.Sprintf("%s: no rank on this machine answers", j.title()),
			fmt.Sprintf("  %s: %s", someRanks(numbers(j.Ranks)), strings.Replace(j.Error, "it does not answer", "suspended, or stopped in a debugger", 1)),
			"    " + processes(j.Ranks, maxStopped),
		}
	}
	summary := "no rank is waiting for another"
	if len(j.WaitingFor) > 0 {
		summary = "waiting for " + someRanks(j.WaitingFor)
	} else if j.Newcomers > 0 {
		summary = "waiting for " + format.Count(j.Newcomers, "newcomer")
	} else if lost := numbers(slices.DeleteFunc(slices.Clone(j.Ranks), func(r Rank) bool { return !r.isLost() })); lost != nil {
		summary = "has lost " + someRanks(lost)
	}
	lines := []string{fmt.Sprintf("%s, %s: %s", j.title(), format.Count(j.Size, "rank"), summary)}
	if len(j.Deadlock) > 0 {
		lines = append(lines, "  deadlock, unless another goroutine or stream ends it: the waits of "+someRanks(j.Deadlock)+" form a circle")
	}
	for _, row := range j.rows() {
		lines = append(lines, j.describe(row)...)
	}
	return append(lines, j.lateLines()...)
}

// row is ranks of which the same can be said. If they are mixed, they share only their state.
type row struct {
	ranks []Rank
	mixed bool
}

// rows puts the causes first, and then the lost ranks.
func (j *Job) rows() []row {
	order := func(r Rank) int {
		return slices.Index([]bool{j.isCause(r), r.isLost() || r.State == Suspended, r.State != Running, true}, true)
	}
	ranks := slices.SortedStableFunc(slices.Values(j.Ranks), func(a, b Rank) int { return order(a) - order(b) })
	var rows []row
	indexes := map[string]int{}
	for _, rank := range ranks {
		key := fmt.Sprint(order(rank), rank.State, rank.Call, rank.WaitingFor, lastCallText(rank))
		_, known := indexes[key]
		mixed := !known && len(rows) >= maxRows
		if mixed {
			key = string(rank.State)
			_, known = indexes[key]
		}
		if !known {
			indexes[key], rows = len(rows), append(rows, row{})
		}
		r := &rows[indexes[key]]
		r.ranks, r.mixed = append(r.ranks, rank), mixed && known
	}
	return rows
}

func (r *Rank) isLost() bool { return r.State == Silent || r.State == Unreachable || r.State == Died }

func (j *Job) isCause(r Rank) bool {
	_, found := slices.BinarySearch(j.WaitingFor, r.Rank)
	return found
}

var stateTexts = map[State]string{
	Failed:      "communicator failed",
	Suspended:   "suspended",
	Silent:      "lost: silent for longer than HALYARD_SILENCE",
	Unreachable: "lost: died, or refuses connections",
	Left:        "left the job",
}

func (j *Job) describe(r row) []string {
	first := r.ranks[0]
	text := cmp.Or(stateTexts[first.State], string(first.State))
	longest := seconds(slices.MaxFunc(r.ranks, func(a, b Rank) int { return cmp.Compare(a.WaitedSeconds, b.WaitedSeconds) }).WaitedSeconds)
	switch {
	case r.mixed:
		return []string{fmt.Sprintf("  %s: %s; --json has each", someRanks(numbers(r.ranks)), text)}
	case first.State == Waiting:
		text = fmt.Sprintf("waiting %s for %s in %s", longest, someRanks(first.WaitingFor), first.Call)
	case first.State == InCall:
		text = fmt.Sprintf("%s in %s, which all its ranks have begun", longest, first.Call)
	case first.State == Growing:
		text = fmt.Sprintf("waiting %s for newcomers in %s", longest, first.Call)
	case first.State == StreamBusy:
		text = fmt.Sprintf("stream busy for %s with other work before %s", longest, first.Call)
	case first.State == Suspended && len(first.Calls) == 0:
		text = "does not answer: suspended, cut off, or out of descriptors"
	default:
		text += lastCallText(first)
	}
	if first.State == Running && !first.Answered {
		text += ", but does not answer"
	}
	lines := []string{fmt.Sprintf("  %s: %s", someRanks(numbers(r.ranks)), text)}
	if j.isCause(first) || !first.Answered || first.State == Running {
		lines = append(lines, "    "+processes(r.ranks, maxProcesses))
	}
	return lines
}

// lastCallText is empty for ranks whose last call says nothing of why the job waits.
func lastCallText(r Rank) string {
	last := r.lastCall()
	switch {
	case r.State == Running || r.Call != "" || last == nil && r.State != Behind:
		return ""
	case last == nil:
		return "; it has made no call"
	case last.Finished:
		return "; its last call was " + last.Text
	default:
		return "; it has not finished " + last.Text
	}
}

// lateLines names the latest rank, with those that are at least half as late.
func (j *Job) lateLines() []string {
	var most float64
	for _, rank := range j.Ranks {
		most = max(most, rank.LateSeconds)
	}
	if most < leastLateness.Seconds() {
		return nil
	}
	late := numbers(slices.DeleteFunc(slices.Clone(j.Ranks), func(r Rank) bool { return r.LateSeconds < most/2 }))
	by := "by"
	if len(late) > 1 {
		by = "by up to"
	}
	return []string{fmt.Sprintf("  usually late: %s, %s %s", someRanks(late), by, seconds(most))}
}

func numbers(ranks []Rank) (sorted []int) {
	for _, rank := range ranks {
		sorted = append(sorted, rank.Rank)
	}
	slices.Sort(sorted)
	return sorted
}

// someRanks is [format.Ranks], cut short where they do not fold into a few runs.
func someRanks(ranks []int) string {
	const shown = 4
	text := format.Ranks(ranks)
	if len(text) <= maxRankText || len(ranks) <= shown {
		return text
	}
	var items []string
	for _, rank := range ranks[:shown] {
		items = append(items, strconv.Itoa(rank))
	}
	return "ranks " + format.List(append(items, fmt.Sprintf("%d more", len(ranks)-shown)))
}

// processes lists where the first ranks run, as in "host a, processes 7 8; host b, process 7".
func processes(ranks []Rank, limit int) string {
	var hosts []string
	pids := map[string][]string{}
	for _, rank := range ranks[:min(len(ranks), limit)] {
		if pids[rank.Host] == nil {
			hosts = append(hosts, rank.Host)
		}
		if pid := strconv.Itoa(rank.PID); !slices.Contains(pids[rank.Host], pid) {
			pids[rank.Host] = append(pids[rank.Host], pid)
		}
	}
	for i, host := range hosts {
		noun := "process"
		if len(pids[host]) > 1 {
			noun = "processes"
		}
		hosts[i] = fmt.Sprintf("host %s, %s %s", host, noun, strings.Join(pids[host], " "))
	}
	if len(ranks) > limit {
		hosts = append(hosts, fmt.Sprintf("%d more in --json", len(ranks)-limit))
	}
	return strings.Join(hosts, "; ")
}

// seconds keeps two or three digits, and whole seconds of a long time.
func seconds(value float64) string {
	duration, unit := time.Duration(value*float64(time.Second)), time.Second
	for unit > 1 && duration < 10*unit {
		unit /= 10
	}
	return duration.Round(unit).String()
}
