package status

import (
	"fmt"
	"strings"

	"github.com/halyard/halyard/internal/cli/cmdline"
)

// metric is one family of the text format, whose lines must stand together.
type metric struct {
	name, kind, help string
	samples          strings.Builder
}

func (m *metric) add(labels string, value any) {
	fmt.Fprintf(&m.samples, "%s{%s} %v\n", m.name, labels, value)
}

// Prometheus returns the report in Prometheus's text format.
func (r *Report) Prometheus() string {
	var all []*metric
	define := func(name, kind, help string) *metric {
		all = append(all, &metric{name: "halyard_" + name, kind: kind, help: help})
		return all[len(all)-1]
	}
	calls := define("calls_total", "counter", "Calls that a rank has made on a communicator.")
	bytes := define("call_bytes_total", "counter", "Bytes of those calls.")
	times := define("call_seconds_total", "counter", "Time in those that have ended, waiting included.")
	lateness := define("lateness_seconds", "gauge", "How long after the first rank a rank usually makes a collective.")
	waiting := define("wait_seconds", "gauge", "How long a rank has been in its present call, or 0 if that is under a second.")
	states := define("rank_state", "gauge", "1 for the state that a rank is in.")
	for _, job := range r.Jobs {
		// Prometheus itself sets the label job, to the name of what it scrapes.
		labelsOf := func(rank Rank) string {
			return fmt.Sprintf(`job_name=%s,job_id=%s,rank="%d",host=%s`, label(job.Name), label(job.ID), rank.Rank, label(rank.Host))
		}
		for _, rank := range job.Ranks {
			waiting.add(labelsOf(rank), rank.WaitedSeconds)
			states.add(labelsOf(rank)+",state="+label(string(rank.State)), 1)
		}
		for _, comm := range job.Communicators {
			for _, member := range comm.Members {
				labels := labelsOf(job.Ranks[member.Rank]) + ",communicator=" + label(comm.ID)
				lateness.add(labels, member.LateSeconds)
				for _, total := range member.Totals {
					labels := labels + ",call=" + label(total.Call)
					calls.add(labels, total.Calls)
					bytes.add(labels, total.Bytes)
					times.add(labels, total.Seconds)
				}
			}
		}
	}
	var text strings.Builder
	for _, m := range all {
		fmt.Fprintf(&text, "# HELP %[1]s %[2]s\n# TYPE %[1]s %[3]s\n%[4]s", m.name, m.help, m.kind, m.samples.String())
	}
	return text.String()
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// label quotes a value. The format has an escape for no control character but the line feed, so the others are spelt out.
func label(value string) string {
	lines := strings.Split(value, "\n")
	for i, line := range lines {
		lines[i] = labelEscapes.Replace(cmdline.Printable(line))
	}
	return `"` + strings.Join(lines, `\n`) + `"`
}
