package bench

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/halyard/halyard/internal/cli/cmdline"
)

// Printer writes a run's results.
type Printer struct {
	table    io.Writer
	document io.Writer // if set, it gets the JSON
}

// JSON prints the [Report] when it is complete.
func JSON(w io.Writer) Printer { return Printer{table: io.Discard, document: w} }

// Table prints the table of nccl-tests, each row as it is measured.
func Table(w io.Writer) Printer { return Printer{table: w} }

const columnHeadings = `#
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)
`

const transferHeadings = `#
#       size         count      type   redop    root     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)
`

func (p Printer) begin(r *Report) error {
	var text strings.Builder
	transport, headings := r.Transport, columnHeadings
	if r.Path != "" {
		transport += ", path " + r.Path
	}
	if r.Pieces > 0 {
		transport, headings = fmt.Sprintf("%s, pieces %d", transport, r.Pieces), transferHeadings
	}
	fmt.Fprintf(&text, "# %s: ranks %d, library %s, transport %s, buffers %s, warmup iters %d, iters %d\n#\n",
		r.Collective, r.Ranks, r.Library, transport, r.Buffers, r.Warmups, r.Iterations)
	for rank, m := range r.Members {
		name := m.Name
		if !m.BusID.IsZero() {
			name = fmt.Sprintf("[%s] %s", m.BusID, name)
		}
		fmt.Fprintf(&text, "#  Rank %2d Pid %6d on %10s device %s:%d %s\n",
			rank, m.PID, cmdline.Printable(m.Host), m.Backend, m.Index, cmdline.Printable(name))
	}
	_, err := io.WriteString(p.table, text.String()+headings)
	return err
}

func (p Printer) row(r Row) error {
	columns := strings.Join(names(r.results(), Result.columns), "  ")
	_, err := fmt.Fprintf(p.table, "%12d  %12d  %8s  %6s  %6d  %s\n", r.Bytes, r.Count, r.Type, r.Op, r.Root, columns)
	return err
}

func (p Printer) end(r *Report) error {
	if p.document != nil {
		return cmdline.PrintJSON(p.document, r)
	}
	status := "0 OK"
	if wrong := r.wrong(); wrong > 0 {
		status = fmt.Sprintf("%d FAILED", wrong)
	}
	_, err := fmt.Fprintf(p.table, "# Out of bounds values : %s\n# Avg bus bandwidth    : %.6g\n#\n", status, r.meanBusBandwidth())
	return err
}

func (r Result) columns() string {
	wrong := "N/A"
	if r.Wrong != nil {
		wrong = strconv.Itoa(*r.Wrong)
	}
	return fmt.Sprintf("%s  %s  %s  %6s", fit(r.Microseconds, 7), fit(r.AlgBandwidth, 6), fit(r.BusBandwidth, 6), wrong)
}

// fit writes two decimals, or as many as the width has room for.
func fit(value float64, width int) string {
	for decimals := 2; ; decimals-- {
		if text := fmt.Sprintf("%*.*f", width, decimals, value); len(text) <= width || decimals == 0 {
			return text
		}
	}
}
