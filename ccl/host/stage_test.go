package host

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/ccl/driver"
)

func TestTwoRanksWriteTheStageThatTheyHaveJustRead(t *testing.T) {
	onRanks(t, 2, func(c *comm) {
		c.keepTo(cached)
		for _, count := range []int{maxInline / 4, 3 * stageSize / 4, maxInline / 4} {
			written := c.toStage(0)
			run(t, c, driver.Call{Kind: driver.AllReduce, Type: driver.Float32, Count: count}, make([]float32, count), count)
			assert.Equal(t, c.staged(1-c.rank, 0), c.toStage(0))
			if count*4 <= maxInline {
				assert.Equal(t, written, c.staged(c.rank, 0))
			}
		}
	})
}

// Whose a stage is depends on all the calls before, so they come in any order, and either rank may lag.
func TestAnySeriesOfCallsKeepsTheStagesApart(t *testing.T) {
	counts := []int{1, maxInSlot / 4, maxInSlot/4 + 1, 300, maxInline / 4, maxInline/4 + 1, 9000, stageSize / 3}
	for _, ranks := range []int{2, 3} {
		onRanks(t, ranks, func(c *comm) {
			random := rand.New(rand.NewPCG(uint64(ranks), 1)) // the same on all ranks
			for step := range 300 / (ranks - 1) {
				count, root := counts[random.IntN(len(counts))], random.IntN(ranks)
				c.keepTo(way(random.IntN(allWays)))
				if random.IntN(8*ranks) == c.rank {
					time.Sleep(time.Millisecond)
				}
				if random.IntN(5) == 0 {
					checkMoves(t, c, count, root)
				} else {
					checkSum(t, c, random, step, count, root)
				}
			}
		})
	}
}

// checkSum runs one of the reductions, on values that differ from step to step.
func checkSum(t *testing.T, c *comm, random *rand.Rand, step, count, root int) {
	call := driver.Call{Kind: []driver.Kind{driver.AllReduce, driver.Reduce, driver.ReduceScatter}[random.IntN(3)], Type: driver.Float32, Count: count}
	short, inputs := random.IntN(2*c.ranks) > c.rank, count // some ranks take that path, and some not
	if call.Kind == driver.ReduceScatter {
		inputs *= c.ranks
	}
	input, want := make([]float32, inputs), make([]float32, inputs)
	for at := range input {
		value := float32(at%1009 + step)
		input[at], want[at] = value*float32(c.rank+1), value*float32(c.ranks*(c.ranks+1)/2)
	}
	switch call.Kind {
	case driver.ReduceScatter:
		want = want[c.rank*count:][:count]
	case driver.Reduce:
		call.Peer = root
		if c.rank != root {
			want = nil
		}
	default:
	}
	got := input
	if call.Kind == driver.AllReduce && short {
		inPlace := unsafe.Pointer(&input[0])
		done, err := c.AllReduceShort(t.Context(), nil, inPlace, inPlace, 4*count, driver.Float32, driver.Sum)
		assert.True(t, done)
		assert.NoError(t, err)
	} else {
		got = run(t, c, call, input, len(want))
	}
	assert.True(t, slices.Equal(want, got), "step %d: %v of %d on rank %d of %d", step, call.Kind, count, c.rank, c.ranks)
}
