package bench

import (
	"context"

	"github.com/halyard/halyard/ccl"
)

// Collective is an operation that can be measured.
type Collective struct {
	name            string
	reduces, rooted bool
	// sendsToEach and receivesFromEach say which buffers hold a block for every rank.
	sendsToEach, receivesFromEach bool
	// busFactor turns the algorithm's bandwidth into that of the busiest link.
	busFactor func(ranks float64) float64
	// expect says what the output holds afterwards.
	expect func(c *call) []segment
	issue  func(ctx context.Context, c *call) error
}

func (c Collective) String() string { return c.name }

// Rooted reports whether the collective has a root.
func (c Collective) Rooted() bool { return c.rooted }

// blocks returns the number of blocks in the larger buffer.
func (c Collective) blocks(ranks int) int {
	if c.sendsToEach || c.receivesFromEach {
		return ranks
	}
	return 1
}

// count returns the elements of one block, for a message of at most size bytes.
func (c Collective) count(size, ranks int, t ccl.DataType) int {
	const shareAlignment = 16 // as in nccl-tests
	if c.sendsToEach || c.receivesFromEach {
		size = size / ranks / shareAlignment * shareAlignment
	}
	return size / t.Size()
}

// segment says that count elements of the output, from offset on, equal those of
// the source rank's input from sourceOffset on.
type segment struct{ offset, count, source, sourceOffset int }

// reduction is the source that stands for all ranks' inputs, reduced.
const reduction = -1

var collectives = []Collective{
	{
		name: "all_reduce", reduces: true, busFactor: func(n float64) float64 { return 2 * othersShare(n) },
		expect: func(c *call) []segment { return c.block(reduction, 0) },
		issue: func(ctx context.Context, c *call) error {
			return c.comm.AllReduce(ctx, c.send, c.recv, c.dataType, c.op, c.stream)
		},
	},
	{
		name: "all_gather", receivesFromEach: true, busFactor: othersShare,
		expect: func(c *call) []segment { return c.blockOfEach(0) },
		issue: func(ctx context.Context, c *call) error {
			return c.comm.AllGather(ctx, c.send, c.recv, c.dataType, c.stream)
		},
	},
	{
		name: "reduce_scatter", reduces: true, sendsToEach: true, busFactor: othersShare,
		expect: func(c *call) []segment { return c.block(reduction, c.rank) },
		issue: func(ctx context.Context, c *call) error {
			return c.comm.ReduceScatter(ctx, c.send, c.recv, c.dataType, c.op, c.stream)
		},
	},
	{
		name: "broadcast", rooted: true, busFactor: whole,
		expect: func(c *call) []segment { return c.block(c.root, 0) },
		issue: func(ctx context.Context, c *call) error {
			return c.comm.Broadcast(ctx, c.send, c.recv, c.dataType, c.root, c.stream)
		},
	},
	{
		name: "reduce", reduces: true, rooted: true, busFactor: whole,
		expect: func(c *call) []segment { return c.atRoot(c.block(reduction, 0)) },
		issue: func(ctx context.Context, c *call) error {
			return c.comm.Reduce(ctx, c.send, c.recv, c.dataType, c.op, c.root, c.stream)
		},
	},
	{
		name: "gather", rooted: true, receivesFromEach: true, busFactor: othersShare,
		expect: func(c *call) []segment { return c.atRoot(c.blockOfEach(0)) },
		issue: func(ctx context.Context, c *call) error {
			return c.comm.Gather(ctx, c.send, c.recv, c.dataType, c.root, c.stream)
		},
	},
	{
		name: "scatter", rooted: true, sendsToEach: true, busFactor: othersShare,
		expect: func(c *call) []segment { return c.block(c.root, c.rank) },
		issue: func(ctx context.Context, c *call) error {
			return c.comm.Scatter(ctx, c.send, c.recv, c.dataType, c.root, c.stream)
		},
	},
	{
		name: "alltoall", sendsToEach: true, receivesFromEach: true, busFactor: othersShare,
		expect: func(c *call) []segment { return c.blockOfEach(c.rank) },
		issue: func(ctx context.Context, c *call) error {
			return c.comm.AllToAll(ctx, c.send, c.recv, c.dataType, c.stream)
		},
	},
	{
		name: "alltoallv", sendsToEach: true, receivesFromEach: true, busFactor: othersShare,
		expect: (*call).partOfEach,
		issue: func(ctx context.Context, c *call) error {
			return c.comm.AllToAllV(ctx, c.send, c.parts, c.recv, c.parts, c.dataType, c.stream)
		},
	},
	{
		name: "sendrecv", busFactor: whole,
		expect: func(c *call) []segment { return c.block(c.previous(), 0) },
		issue:  passAlongRing,
	},
}

func whole(float64) float64 { return 1 }

func othersShare(ranks float64) float64 { return (ranks - 1) / ranks }

// passAlongRing sends to the next rank and receives from the previous one. A group
// may not receive into what it sends, so in place it takes a detour and a copy.
func passAlongRing(ctx context.Context, c *call) error {
	landing := c.recv
	if c.inPlace {
		landing = c.spare.Slice(0, c.recv.Len())
	}
	err := c.comm.Group(ctx, c.stream, func(g *ccl.Group) {
		g.Send(c.send, c.dataType, (c.rank+1)%c.ranks)
		g.Recv(landing, c.dataType, c.previous())
	})
	switch {
	case err != nil || !c.inPlace:
		return err
	case c.stream != nil:
		return c.stream.Copy(c.recv, landing)
	default:
		return c.comm.Device().Copy(c.recv, landing)
	}
}
