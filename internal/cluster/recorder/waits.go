package recorder

import (
	"slices"
	"time"
)

// Waits says who waits for whom in a communicator. Its reports are by rank, and nil for a rank that has given none.
type Waits struct {
	reports []*Report
	// behind has the ranks that have not begun a collective, by its index.
	behind map[uint64][]int
}

// NewWaits keeps the reports.
func NewWaits(reports []*Report) *Waits { return &Waits{reports: reports, behind: map[uint64][]int{}} }

// Awaited returns, in order, the ranks that have not begun their part in the rank's current
// calls, or may not have. A group's messages come before its collectives.
func (w *Waits) Awaited(rank int) []int {
	report := w.reports[rank]
	if report == nil || !report.Begun {
		return nil
	}
	if awaited := w.awaitedForMessages(rank); awaited != nil {
		return awaited
	}
	for _, call := range report.Current {
		if !call.Place().IsMessages() {
			if behind := w.behindAt(call.Index); behind != nil {
				return behind
			}
		}
	}
	return nil
}

func (w *Waits) awaitedForMessages(rank int) (awaited []int) {
	for _, call := range w.reports[rank].Current {
		place := call.Place()
		if !place.IsMessages() || call.Peer >= len(w.reports) {
			continue
		}
		if peer := w.reports[call.Peer]; peer == nil || peer.In(place.counterpart(rank)).Begun < place.Index {
			awaited = append(awaited, call.Peer)
		}
	}
	slices.Sort(awaited)
	return slices.Compact(awaited)
}

func (w *Waits) behindAt(index uint64) []int {
	ranks, known := w.behind[index]
	if known {
		return ranks
	}
	for rank, report := range w.reports {
		if report == nil || report.In(Track{}).Begun < index ||
			slices.ContainsFunc(report.Current, func(c Call) bool { return c.Place() == Place{Index: index} }) && w.awaitedForMessages(rank) != nil {
			ranks = append(ranks, rank)
		}
	}
	w.behind[index] = ranks
	return ranks
}

// Causes follows the waits of a rank to their ends. It returns the ranks there, which wait for
// no other, and a circle of waits if it has met one.
func (w *Waits) Causes(rank int) (causes, circle []int) {
	const visiting, visited = 1, 2
	states := make([]uint8, len(w.reports))
	var path []int
	var visit func(int)
	visit = func(at int) {
		states[at], path = visiting, append(path, at)
		awaited := w.Awaited(at)
		if len(awaited) == 0 && at != rank {
			causes = append(causes, at)
		}
		for _, next := range awaited {
			if states[next] == 0 {
				visit(next)
			} else if states[next] == visiting && circle == nil {
				circle = slices.Clone(path[slices.Index(path, next):])
			}
		}
		states[at], path = visited, path[:len(path)-1]
	}
	visit(rank)
	slices.Sort(causes)
	return causes, circle
}

// Lateness returns by how much each rank usually makes a collective after the first rank that
// does: the median over those that all reports list. It is 0 for a rank with no report.
func Lateness(reports []*Report) []time.Duration {
	began, reporting := map[uint64][]int64{}, []int{}
	for rank, report := range reports {
		if report == nil {
			continue
		}
		for _, call := range report.Calls {
			if !call.Place().IsMessages() && len(began[call.Index]) == len(reporting) {
				began[call.Index] = append(began[call.Index], call.Began)
			}
		}
		reporting = append(reporting, rank)
	}
	delays := make([][]time.Duration, len(reports))
	for _, times := range began {
		if len(times) == len(reporting) {
			first := slices.Min(times)
			for i, rank := range reporting {
				delays[rank] = append(delays[rank], time.Duration(times[i]-first))
			}
		}
	}
	lateness := make([]time.Duration, len(reports))
	for rank, own := range delays {
		if len(own) > 0 {
			slices.Sort(own)
			lateness[rank] = own[len(own)/2]
		}
	}
	return lateness
}
