package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/halyard/halyard/internal/prose"
)

func timeTable(contenders []contender, workloads []workload, times []timings) string {
	rows := [][]string{headings(contenders)}
	for _, c := range contenders {
		if !c.isMPI {
			rows[0] = append(rows[0], "Speed-up, "+c.name)
		}
	}
	for i, w := range workloads {
		var medians, speedUps []string
		rival := times[i][bestMPI(contenders, times[i])]
		for c, own := range times[i] {
			medians = append(medians, fmt.Sprintf("%.2f", median(own)))
			if !contenders[c].isMPI {
				speedUps = append(speedUps, speedUp(own, rival))
			}
		}
		rows = append(rows, slices.Concat([]string{prose.Size(w.bytes)}, medians, speedUps))
	}
	return fmt.Sprintf(`All-reduce, float32 sum, out of place, %d ranks on a core each. Microseconds a call: the
ranks' mean, and the median of the rounds (%d). A speed-up is the time of the size's best MPI
setting over Halyard's in the same round: median (least to most).

%s`, ranks, len(times[0][0]), markdown(rows))
}

func memoryTable(contenders []contender, workloads []workload, extras [][]int) string {
	rows := [][]string{headings(contenders)}
	for i, w := range workloads {
		row := []string{prose.Size(w.bytes)}
		for _, extra := range extras[i] {
			row = append(row, fmt.Sprintf("%.1f", float64(extra)/(1<<20)))
		}
		rows = append(rows, row)
	}
	return "Peak memory (Pss) of a rank beyond its two buffers, in MiB, from untimed runs.\n\n" + markdown(rows)
}

func headings(contenders []contender) []string {
	names := []string{"Size"}
	for _, c := range contenders {
		names = append(names, c.name)
	}
	return names
}

// bestMPI returns the index of the MPI setting with the least median.
func bestMPI(contenders []contender, times timings) int {
	best := -1
	for c := range contenders {
		if contenders[c].isMPI && (best < 0 || median(times[c]) < median(times[best])) {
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
