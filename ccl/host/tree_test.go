package host

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicehost "github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

// shapeOf returns the most children of a rank, the depth, and the edges between nodes.
func shapeOf(t *testing.T, nodes []int) (widest, depth, crossings int) {
	trees := make([]*tree, len(nodes))
	for rank := range trees {
		trees[rank] = newTree(nodes, rank)
	}
	next := 0
	var visit func(rank, level int)
	visit = func(rank, level int) {
		own := trees[rank]
		require.Equal(t, next, own.positions[rank], "a subtree is a range")
		next++
		widest, depth = max(widest, len(own.children)), max(depth, level)
		for _, child := range own.children {
			require.Equal(t, rank, trees[child].parent)
			if nodes[child] != nodes[rank] {
				crossings++
			}
			visit(child, level+1)
		}
		require.Equal(t, next, own.positions[rank]+own.sizes[rank])
	}
	visit(trees[0].root, 0)
	require.Len(t, nodes, next)
	return widest, depth, crossings
}

// These are the counts in docs/internals/collectives.md.
func TestTheTreeOnTwoSockets(t *testing.T) {
	for ranks, want := range map[int][]int{64: {11, 3, 1}, 256: {16, 4, 1}} {
		widest, depth, crossings := shapeOf(t, append(make([]int, ranks/2), slices.Repeat([]int{1}, ranks/2)...))
		assert.Equal(t, want, []int{widest, depth, crossings}, "%d ranks", ranks)
	}
}

func TestOneEdgeLeavesEachNode(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		nodes, count := make([]int, 1+random.IntN(150)), 1+random.IntN(12)
		for rank := range nodes {
			nodes[rank] = random.IntN(count)
		}
		_, _, crossings := shapeOf(t, nodes)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(nodes))), crossings+1)
	}
}

// onRanks runs a test on each rank of a new communicator.
func onRanks(t *testing.T, ranks int, test func(c *comm)) {
	groups, dev := testutil.Groups(t, ranks), testutil.Open(t, devicehost.Driver(), 0)
	testutil.All(t, ranks, func(rank int) error {
		test(testutil.Made(Driver().NewComm(t.Context(), driver.Config{Group: groups[rank], Device: dev, Logger: testLogger}))(t).(*comm))
		return nil
	})
}

// The sum of these floats depends on their order, which the tree's must not change.
func TestATreeGivesTheBitsOfAFoldInOrder(t *testing.T) {
	const ranks, root = 21, 5
	value := func(rank, at int) float32 { return float32(rank*7%5-2)*1e7 + float32(at%97+rank)/3 }
	nodes := make([]int, ranks)
	for rank := range nodes {
		nodes[rank] = (rank + 1) % 2
	}
	onRanks(t, ranks, func(c *comm) {
		c.tree = newTree(nodes, c.rank)
		for _, count := range []int{0, ranks, 18 * ranks, 100 * ranks} {
			input, sum := make([]float32, count), make([]float32, count)
			for at := range input {
				input[at] = value(c.rank, at)
				for rank := range ranks {
					sum[at] += value(rank, at)
				}
			}
			block := count / ranks
			assert.Equal(t, sum, run(t, c, driver.Call{Kind: driver.AllReduce, Type: driver.Float32, Count: count}, input, count))
			assert.Equal(t, sum[c.rank*block:][:block], run(t, c, driver.Call{Kind: driver.ReduceScatter, Type: driver.Float32, Count: block}, input, block))
			if c.rank != root {
				sum = sum[:0]
			}
			assert.Equal(t, sum, run(t, c, driver.Call{Kind: driver.Reduce, Type: driver.Float32, Count: count, Peer: root}, input, len(sum)))
			checkMoves(t, c, block, root)
		}
		scaled := driver.Call{Kind: driver.AllReduce, Type: driver.Float32, Count: 1, PreMultiplies: c.rank == 3, Factor: 10}
		assert.Equal(t, []float32{ranks + 9}, run(t, c, scaled, []float32{1}, 1))
		scaled.PreMultiplies = c.rank == 4
		for range 2 {
			assert.Equal(t, []float32{ranks + 9}, run(t, c, scaled, []float32{1}, 1), "an earlier factor is not used again")
		}

		odd := driver.Call{Kind: driver.Barrier}
		if c.rank == ranks-1 {
			odd.Kind = driver.AllReduce
		}
		assert.ErrorIs(t, c.Run(t.Context(), []driver.Call{odd}, nil), errs.ErrInvalidArgument)
	})
}

func run(t *testing.T, c *comm, call driver.Call, input []float32, outputs int) []float32 {
	output := make([]float32, outputs)
	call.Send, call.Recv = device.SpanOf(input), device.SpanOf(output)
	assert.NoError(t, c.Run(t.Context(), []driver.Call{call}, nil))
	return output
}

// checkMoves runs each collective that only moves data, on blocks of that many elements.
func checkMoves(t *testing.T, c *comm, count, root int) {
	block := func(from, to int) []float32 {
		values := make([]float32, count)
		for at := range values {
			values[at] = float32(at%1009*1000 + from*30 + to)
		}
		return values
	}
	var toEach, fromEach, gathered []float32
	parts := make([]driver.Part, c.ranks)
	for peer := range c.ranks {
		toEach, fromEach = append(toEach, block(c.rank, peer)...), append(fromEach, block(peer, c.rank)...)
		gathered, parts[peer] = append(gathered, block(peer, 0)...), driver.Part{Offset: peer * count, Count: count}
	}
	atRoot := func(values []float32) []float32 {
		if c.rank != root {
			return nil
		}
		return values
	}
	for _, move := range []struct {
		call        driver.Call
		input, want []float32
	}{
		{driver.Call{Kind: driver.Broadcast, Peer: root}, atRoot(block(root, 0)), block(root, 0)},
		{driver.Call{Kind: driver.Scatter, Peer: root}, atRoot(toEach), block(root, c.rank)},
		{driver.Call{Kind: driver.Gather, Peer: root}, block(c.rank, 0), atRoot(gathered)},
		{driver.Call{Kind: driver.AllGather}, block(c.rank, 0), gathered},
		{driver.Call{Kind: driver.AllToAll}, toEach, fromEach},
		{driver.Call{Kind: driver.AllToAllV, SendParts: parts, RecvParts: parts}, toEach, fromEach},
	} {
		if move.call.Type = driver.Float32; move.call.Kind != driver.AllToAllV {
			move.call.Count = count
		}
		got := run(t, c, move.call, move.input, len(move.want))
		assert.True(t, slices.Equal(move.want, got), "%v of %d on rank %d", move.call.Kind, count, c.rank)
	}
}
