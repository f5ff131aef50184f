package recorder

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/format"
)

// meeting is one collective, or one message, which is the same on all the ranks that take part.
type meeting struct {
	// These are -1 for a collective.
	sender, receiver int
	index            uint64
}

func meetingOf(rank int, place Place) meeting {
	switch place.Kind {
	case driver.Send:
		return meeting{rank, place.Peer, place.Index}
	case driver.Recv:
		return meeting{place.Peer, rank, place.Index}
	default:
		return meeting{-1, -1, place.Index}
	}
}

func (m meeting) isCollective() bool { return m.sender < 0 }

// placesToCompare returns, for each rank that is ahead in a sequence, where the nearest counterpart
// behind it is. Digests cover all earlier calls, so that compares every rank with every other.
func placesToCompare(reports []*Report) [][]Place {
	counts := []uint64{0}
	for _, report := range reports {
		if report != nil {
			counts = append(counts, report.In(Track{}).Made)
		}
	}
	slices.Sort(counts)
	places := make([][]Place, len(reports))
	for rank, report := range reports {
		if report == nil {
			continue
		}
		for _, own := range report.Progress {
			var theirs uint64
			if !own.IsMessages() {
				at, _ := slices.BinarySearch(counts, own.Made)
				theirs = counts[max(at-1, 0)]
			} else if own.Peer < len(reports) && reports[own.Peer] != nil {
				theirs = reports[own.Peer].In(own.counterpart(rank)).Made
			}
			if theirs > 0 && theirs < own.Made {
				places[rank] = append(places[rank], Place{own.Track, theirs})
			}
		}
	}
	return places
}

// part is one rank's call in a meeting.
type part struct {
	rank int
	call Call
}

// comparison is all that the reports say of each meeting.
type comparison struct {
	size  int
	parts map[meeting][]part
	// differing has the meetings at which digests differ, so that they or earlier ones do.
	differing map[meeting]bool
}

func compare(reports []*Report) comparison {
	c := comparison{size: len(reports), parts: map[meeting][]part{}, differing: map[meeting]bool{}}
	digests := map[meeting]uint64{}
	note := func(m meeting, digest uint64) {
		if other, seen := digests[m]; seen && digest != 0 && other != digest {
			c.differing[m] = true
		} else if digest != 0 {
			digests[m] = digest
		}
	}
	for rank, report := range reports {
		if report == nil {
			continue
		}
		for _, p := range report.Progress {
			note(meetingOf(rank, Place{p.Track, p.Made}), p.Digest)
		}
		for _, call := range report.Calls {
			m := meetingOf(rank, call.Place())
			note(m, call.Digest)
			c.parts[m] = append(c.parts[m], part{rank, call})
		}
	}
	for m := range c.parts {
		if sum := c.imbalance(m); sum != [2]uint32{} {
			c.differing[m] = true
		}
	}
	return c
}

func (c comparison) imbalance(m meeting) (sum [2]uint32) {
	if m.isCollective() && len(c.parts[m]) == c.size {
		for _, p := range c.parts[m] {
			sum[0] += p.call.Balance[0]
			sum[1] += p.call.Balance[1]
		}
	}
	return sum
}

// mismatch is a meeting whose calls differ.
type mismatch struct {
	rank int
	text string
	// open says that ranks that have yet to make the call could change the majority, and vague that the text lacks the calls.
	open, vague bool
}

// firstMismatch returns nil if no calls differ.
func (c comparison) firstMismatch() *mismatch {
	if len(c.differing) == 0 {
		return nil
	}
	meetings := slices.SortedFunc(maps.Keys(c.differing), func(a, b meeting) int {
		return cmp.Or(cmp.Compare(a.sender, b.sender), cmp.Compare(a.receiver, b.receiver), cmp.Compare(a.index, b.index))
	})
	for _, m := range meetings {
		if found := c.describe(m); found != nil {
			return found
		}
	}
	m := meetings[0]
	if !m.isCollective() {
		return &mismatch{rank: m.receiver, vague: true, text: fmt.Sprintf("has expected another length or type than rank %d has sent, in message %d or before, or has made a gather, scatter or all-to-all on the other side of it", m.sender, m.index)}
	}
	if sum := c.imbalance(m); sum != [2]uint32{} && c.rarest(m, digestOf) < 0 {
		for rank := range c.size {
			if sum[0]*uint32(rank) == sum[1] {
				return &mismatch{rank: rank, vague: true, text: fmt.Sprintf("has expected another count than was sent to it in an AllToAllV, in collective %d or before", m.index)}
			}
		}
		return &mismatch{vague: true, text: fmt.Sprintf("is among ranks whose counts have differed in an AllToAllV, in collective %d or before", m.index)}
	}
	return &mismatch{rank: max(c.rarest(m, digestOf), 0), vague: true, text: fmt.Sprintf("made a different call before collective %d, too long ago for the log to have it", m.index)}
}

func digestOf(call Call) string { return fmt.Sprint(call.Digest) }

// describe returns nil unless this meeting's own calls differ.
func (c comparison) describe(m meeting) *mismatch {
	parts := c.parts[m]
	if !m.isCollective() {
		if len(parts) != 2 || parts[0].call.Count == parts[1].call.Count && parts[0].call.Type == parts[1].call.Type && parts[0].call.Phase == parts[1].call.Phase {
			return nil
		}
		sent, expected := parts[0].call, parts[1].call
		if sent.Kind != driver.Send {
			sent, expected = expected, sent
		}
		content := func(c Call) string { return withPhase(fmt.Sprint(c.Count, " ", c.Type), c.Phase) }
		return &mismatch{rank: m.receiver, text: fmt.Sprintf("expects %s from rank %d, which sends %s, in message %d", content(expected), m.sender, content(sent), m.index)}
	}
	odd := c.rarest(m, Call.String)
	if odd < 0 {
		return nil
	}
	calls, callers := slices.Repeat([]string{"none yet"}, c.size), map[string]int{}
	for _, p := range parts {
		calls[p.rank] = p.call.String()
		callers[calls[p.rank]]++
	}
	return &mismatch{
		rank: odd, text: fmt.Sprintf("made a different call: %s, in collective %d", format.Disagreement(calls), m.index),
		open: len(parts) < c.size && 2*slices.Max(slices.Collect(maps.Values(callers))) <= c.size,
	}
}

// rarest returns the last of the ranks whose value is the rarest, or -1 if all have one value.
func (c comparison) rarest(m meeting, value func(Call) string) int {
	ranks, values := make([]int, len(c.parts[m])), make([]string, len(c.parts[m]))
	for i, p := range c.parts[m] {
		ranks[i], values[i] = p.rank, value(p.call)
	}
	if !slices.ContainsFunc(values, func(v string) bool { return v != values[0] }) {
		return -1
	}
	return ranks[format.LastOfRarest(values)]
}
