package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/halyard/halyard/internal/base/format"
)

func ratioLines(rows []*row) [][]string {
	lines := [][]string{{"Row", "Ours", "Its time", "Best peer", "Its time", "Speed-up"}}
	for _, r := range ratiosOf(rows) {
		lines = append(lines, []string{r.Row, r.Setting, fmt.Sprintf("%.2f", r.Microseconds), r.Peer, fmt.Sprintf("%.2f", r.PeerMicroseconds), r.SpeedUp.String()})
	}
	return lines
}

func collectiveTable(rows []*row) string {
	return fmt.Sprintf(`Collectives on float32, out of place, between %d ranks on a core each unless the row says
otherwise. Microseconds a call: the ranks' mean, and the median of the rounds (%d). A speed-up is
the time of the row's best peer over ours in the same round: median (least to most).

%s`, ranks, len(rows[0].results[0]), markdown(ratioLines(rows)))
}

func transferTable(rows []*row) string {
	return fmt.Sprintf(`Transfers between %d processes on a core each; kv has %d pieces of its size. Microseconds
a transfer, or half a round trip for tag: the median of the rounds (%d). A speed-up is the time
of the best peer over Halyard's in the same round: median (least to most).

%s`, ranks, kvPieces, len(rows[0].results[0]), besideBestPeer(rows))
}

// besideBestPeer takes the last contender of each row for ours.
func besideBestPeer(rows []*row) string {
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
			speedUp(r.results[ours], r.results[best]).String(), strings.Join(others, "; "),
		})
	}
	return markdown(lines)
}

func memoryTable(rows []*row) string {
	lines := [][]string{rows[0].headings()}
	for _, r := range rows {
		line := []string{format.Size(r.bytes)}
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

func markdown(rows [][]string) string {
	var text strings.Builder
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---:"}, len(rows[0]))) {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
	}
	return text.String()
}
