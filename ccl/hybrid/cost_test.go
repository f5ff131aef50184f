package hybrid_test

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/hybrid"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/workload"
)

// shape is equal islands of CPU ranks. Both numbers are powers of two.
type shape struct {
	islands, ranks int
	oneMachine     bool
}

// cost is the most steps that a rank takes between islands, and the most bytes that an island sends.
type cost struct{ steps, bytes int }

var counted = []string{"all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce", "gather", "scatter", "alltoall"}

// cost takes the size of the larger buffer, a power of two.
func (s shape) cost(name string, size int) cost {
	rounds, chunk := bits.Len(uint(s.islands-1)), min(max(256*kib*s.islands*s.ranks, mib), 4*mib)
	chunks, others := max(size/chunk, 1), size/s.islands*(s.islands-1)
	chain, scattered := rounds > 1 && chunks > s.islands, rounds > 2 && size > s.ranks*32*kib
	barrier := rounds
	if s.oneMachine {
		barrier = 0
	}
	switch {
	case name == "all_reduce" && size <= s.ranks*32*kib:
		return cost{rounds, rounds * size}
	case name == "all_reduce":
		return cost{2 * rounds * chunks, 2 * others}
	case name == "reduce_scatter" || name == "all_gather":
		return cost{rounds * chunks, others}
	case (name == "broadcast" || name == "reduce") && chain:
		first := s.cost(name, chunk)
		return cost{first.steps + 2*(chunks-1), first.bytes + size - chunk}
	case name == "broadcast" && scattered:
		return cost{2 * rounds * chunks, 2 * others}
	case name == "broadcast":
		return cost{rounds * chunks, rounds * size}
	case name == "reduce" && scattered:
		return cost{2 * rounds * chunks, others + size/2}
	case name == "reduce":
		return cost{rounds * chunks, size}
	case name == "gather":
		return cost{barrier + 1, size / s.islands}
	case name == "scatter":
		return cost{barrier + 1, others}
	default:
		return cost{1, s.ranks * others}
	}
}

func (s shape) layout() (layout string) {
	for island := range s.islands {
		layout += strings.Repeat(string(rune('a'+island)), s.ranks)
	}
	if !s.oneMachine {
		layout += " tcp"
	}
	return layout
}

func (b *bench) totals() (steps, sent []int) {
	for _, comm := range b.comms {
		ownSteps, ownSent := hybrid.Totals(comm)
		steps, sent = append(steps, ownSteps), append(sent, ownSent)
	}
	return steps, sent
}

func (b *bench) measure(t *testing.T, s shape, run func(r *benchRank) error) (most cost) {
	stepsBefore, sentBefore := b.totals()
	require.NoError(t, b.each(run))
	steps, sent := b.totals()
	byIsland := make([]int, s.islands)
	for rank := range steps {
		most.steps = max(most.steps, steps[rank]-stepsBefore[rank])
		byIsland[rank/s.ranks] += sent[rank] - sentBefore[rank]
	}
	most.bytes = slices.Max(byIsland)
	return most
}

func TestCollectivesTakeTheStepsAndBytesOfTheirFormulas(t *testing.T) {
	for s, longest := range map[shape]int{{2, 1, false}: mib, {2, 2, true}: 2 * mib, {4, 1, false}: 8 * mib, {8, 1, false}: 4 * mib, {2, 4, true}: 4 * mib, {4, 2, true}: 16 * mib} {
		t.Run(s.layout(), func(t *testing.T) {
			if s.islands*s.ranks > 4 {
				testutil.Long(t)
			}
			b, ctx := newBench(t, s.layout()), patient(t)
			for _, size := range []int{8 * len(b.ranks), s.ranks * 32 * kib, s.ranks * 64 * kib, longest} {
				for _, name := range counted {
					assert.Equal(t, s.cost(name, size), b.measure(t, s, func(r *benchRank) error {
						return workload.NewCall(b.trial(name, size), r.Comm, nil, r.input, r.output).Issue(ctx)
					}), "%s of %d bytes", name, size)
				}
			}
			assert.Equal(t, cost{s.cost("all_reduce", 8).steps, 0}, b.measure(t, s, func(r *benchRank) error { return r.Barrier(ctx, nil) }))
		})
	}
}

func inUnits(size int) string {
	value, units := float64(size), []string{"B", "KiB", "MiB", "GiB"}
	for value >= kib {
		value, units = value/kib, units[1:]
	}
	return strconv.FormatFloat(value, 'g', 4, 64) + " " + units[0]
}

func TestTheManualHasTheCountsOfTheFormulas(t *testing.T) {
	sizes := []int{8 * kib, mib, 64 * mib, 1024 * mib}
	var table strings.Builder
	row := func(name string, cell func(size int) string) {
		fmt.Fprintf(&table, "| %s |", name)
		for _, size := range sizes {
			fmt.Fprintf(&table, " %s |", cell(size))
		}
		table.WriteByte('\n')
	}
	row("Collective", inUnits)
	row("---", func(int) string { return "---" })
	for _, name := range counted {
		row("`"+name+"`", func(size int) string {
			c := shape{islands: 128, ranks: 8}.cost(name, size)
			return fmt.Sprintf("%d; %s", c.steps, inUnits(c.bytes))
		})
	}
	if manual := testutil.Must(os.ReadFile("../../docs/clusters.md"))(t); !strings.Contains(string(manual), table.String()) {
		t.Errorf("docs/clusters.md lacks this table:\n%s", table.String())
	}
}

// checkAllocations counts those of all ranks and their workers, for short calls and for those of two chunks.
func checkAllocations(t *testing.T, b *bench) {
	ctx, short := patient(t), b.trialOfEach(96)
	for range 9 { // each slot of an inbox gets its transfer
		require.NoError(t, b.try(ctx, oneStream, b.trial("alltoall", 96), b.trial("sendrecv", 96)))
	}
	for _, m := range []mode{blocking, oneStream} {
		for _, trial := range append(short, b.trialOfEach(hybrid.ChunkBytes(b.comms[0])+96)...) {
			assert.Zero(t, b.allocations(ctx, t, m, trial), "%s, on %d streams", trial, m)
		}
	}
}

// allocations takes the least of a few tries, since queues grow and the job's own goroutines allocate now and then.
func (b *bench) allocations(ctx context.Context, t *testing.T, m mode, trial workload.Trial) (allocations float64) {
	const tries, runs = 6, 4
	for range tries {
		require.NoError(t, b.each(func(r *benchRank) (err error) {
			call := workload.NewCall(trial, r.Comm, []*device.Stream{nil, r.streams[0]}[m], r.input, r.output)
			run := func() { err = cmp.Or(err, call.Repeat(ctx, 1), r.Barrier(ctx, nil)) }
			if r.Rank() == 0 {
				allocations = testing.AllocsPerRun(runs, run)
			} else {
				for range 1 + runs { // AllocsPerRun warms up once
					run()
				}
			}
			return cmp.Or(err, r.Barrier(ctx, nil))
		}))
		if allocations == 0 {
			break
		}
	}
	return allocations
}

func TestCallsAllocateNothing(t *testing.T) { eachLayout(t, checkAllocations, "aba", "aa tcp") }
