package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/halyard/halyard/internal/prose"
)

func allReduceTable(rows []*row) string {
	lines := [][]string{rows[0].headings()}
	for _, c := range rows[0].contenders {
		if !c.isPeer {
			lines[0] = append(lines[0], "Speed-up, "+c.name)
		}
	}
	for _, r := range rows {
		var medians, speedUps []string
		for c, own := range r.results {
			medians = append(medians, r.median(c))
			if !r.contenders[c].isPeer {
				speedUps = append(speedUps, speedUp(own, r.results[r.bestPeer()]))
			}
		}
		lines = append(lines, slices.Concat([]string{prose.Size(r.bytes)}, medians, speedUps))
	}
	return fmt.Sprintf(`All-reduce, float32 sum, out of place, %d ranks on a core each. Microseconds a call: the
ranks' mean, and the median of the rounds (%d). A speed-up is the time of the size's best MPI
setting over Halyard's in the same round: median (least to most).

%s`, ranks, len(rows[0].results[0]), markdown(lines))
}

// transferTable takes the last contender of each row for ours.
func transferTable(rows []*row) string {
	lines := [][]string{{"Row", "Halyard", "GB/s", "Best peer", "Its time", "Speed-up", "Other settings"}}
	for _, r := range rows {
		ours, best := len(r.contenders)-1, r.bestPeer()
		var others []string
		for c, other := range r.contenders[:ours] {
			if c != best {
				others = append(others, other.name+": "+r.median(c))
			}
		}
		bandwidth := float64(r.bytes*max(r.pieces, 1)) / median(r.results[ours]) / 1e3
		lines = append(lines, []string{
			r.name, r.median(ours), fmt.Sprintf("%.2f", bandwidth), r.contenders[best].name, r.median(best),
			speedUp(r.results[ours], r.results[best]), strings.Join(others, "; "),
		})
	}
	return fmt.Sprintf(`Transfers between %d processes on a core each; kv has %d pieces of its size. Microseconds
a transfer, or half a round trip for tag: the median of the rounds (%d). A speed-up is the time
of the best peer over Halyard's in the same round: median (least to most).

%s`, ranks, kvPieces, len(rows[0].results[0]), markdown(lines))
}

func memoryTable(rows []*row) string {
	lines := [][]string{rows[0].headings()}
	for _, r := range rows {
		line := []string{prose.Size(r.bytes)}
		for _, extra := range r.results {
			line = append(line, fmt.Sprintf("%.1f", median(extra)/(1<<20)))
		}
		lines = append(lines, line)
	}
	return "Peak memory (Pss) of a rank beyond its two buffers, in MiB, from untimed runs.\n\n" + markdown(lines)
}

func (r *row) headings() []string {
	names := []string{"Size"}
	for _, c := range r.contenders {
		names = append(names, c.name)
	}
	return names
}

func (r *row) median(contender int) string { return fmt.Sprintf("%.2f", median(r.results[contender])) }

// bestPeer returns the index of the peer's setting with the least median.
func (r *row) bestPeer() int {
	best := -1
	for c := range r.contenders {
		if r.contenders[c].isPeer && (best < 0 || median(r.results[c]) < median(r.results[best])) {
			best = c
		}
	}
	return best
}

func speedUp(own, rival []float64) string {
	ratios := make([]float64, len(own))
	for round := range ratios {
		ratios[round] = rival[round] / own[round]
	}
	return fmt.Sprintf("%.2f (%.2f to %.2f)", median(ratios), slices.Min(ratios), slices.Max(ratios))
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func markdown(rows [][]string) string {
	var text strings.Builder
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---:"}, len(rows[0]))) {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
	}
	return text.String()
}
