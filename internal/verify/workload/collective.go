package workload

import (
	"context"
	"slices"

	"github.com/halyard/halyard/ccl"
)

// Collective is an operation of a communicator.
type Collective struct {
	name            string
	reduces, rooted bool
	// sendsToEach and receivesFromEach say which buffers hold a block for every rank.
	sendsToEach, receivesFromEach bool
	busFactor                     func(ranks float64) float64
	// expect says what the output holds afterwards.
	expect func(c *Call) []segment
	issue  func(ctx context.Context, c *Call) error
}

func (c Collective) String() string { return c.name }

// Rooted reports whether the collective has a root.
func (c Collective) Rooted() bool { return c.rooted }

// Reduces reports whether the collective has an operator.
func (c Collective) Reduces() bool { return c.reduces }

// Divided reports whether a buffer holds a block for every rank.
func (c Collective) Divided() bool { return c.sendsToEach || c.receivesFromEach }

// BusFactor turns the algorithm's bandwidth into that of the busiest link.
func (c Collective) BusFactor(ranks int) float64 { return c.busFactor(float64(ranks)) }

// Blocks returns the number of blocks in the larger buffer.
func (c Collective) Blocks(ranks int) int {
	if c.Divided() {
		return ranks
	}
	return 1
}

// segment says that count elements of the output, from offset on, equal those of
// the source rank's input from sourceOffset on.
type segment struct{ offset, count, source, sourceOffset int }

// reduction is the source that stands for all ranks' inputs, reduced.
const reduction = -1

// Named returns the collective of that name in nccl-tests.
func Named(name string) (c Collective, found bool) {
	i := slices.IndexFunc(Collectives, func(c Collective) bool { return c.name == name })
	if i < 0 {
		return c, false
	}
	return Collectives[i], true
}

// Collectives lists every operation that moves data.
var Collectives = []Collective{
	{
		name: "all_reduce", reduces: true, busFactor: func(n float64) float64 { return 2 * othersShare(n) },
		expect: func(c *Call) []segment { return c.block(reduction, 0) },
		issue: func(ctx context.Context, c *Call) error {
			return c.comm.AllReduce(ctx, c.Send, c.Recv, c.Type, c.Op, c.stream)
		},
	},
	{
		name: "all_gather", receivesFromEach: true, busFactor: othersShare,
		expect: func(c *Call) []segment { return c.blockOfEach(0) },
		issue: func(ctx context.Context, c *Call) error {
			return c.comm.AllGather(ctx, c.Send, c.Recv, c.Type, c.stream)
		},
	},
	{
		name: "reduce_scatter", reduces: true, sendsToEach: true, busFactor: othersShare,
		expect: func(c *Call) []segment { return c.block(reduction, c.rank) },
		issue: func(ctx context.Context, c *Call) error {
			return c.comm.ReduceScatter(ctx, c.Send, c.Recv, c.Type, c.Op, c.stream)
		},
	},
	{
		name: "broadcast", rooted: true, busFactor: whole,
		expect: func(c *Call) []segment { return c.block(c.Root, 0) },
		issue: func(ctx context.Context, c *Call) error {
			return c.comm.Broadcast(ctx, c.Send, c.Recv, c.Type, c.Root, c.stream)
		},
	},
	{
		name: "reduce", reduces: true, rooted: true, busFactor: whole,
		expect: func(c *Call) []segment { return c.atRoot(c.block(reduction, 0)) },
		issue: func(ctx context.Context, c *Call) error {
			return c.comm.Reduce(ctx, c.Send, c.Recv, c.Type, c.Op, c.Root, c.stream)
		},
	},
	{
		name: "gather", rooted: true, receivesFromEach: true, busFactor: othersShare,
		expect: func(c *Call) []segment { return c.atRoot(c.blockOfEach(0)) },
		issue: func(ctx context.Context, c *Call) error {
			return c.comm.Gather(ctx, c.Send, c.Recv, c.Type, c.Root, c.stream)
		},
	},
	{
		name: "scatter", rooted: true, sendsToEach: true, busFactor: othersShare,
		expect: func(c *Call) []segment { return c.block(c.Root, c.rank) },
		issue: func(ctx context.Context, c *Call) error {
			return c.comm.Scatter(ctx, c.Send, c.Recv, c.Type, c.Root, c.stream)
		},
	},
	{
		name: "alltoall", sendsToEach: true, receivesFromEach: true, busFactor: othersShare,
		expect: func(c *Call) []segment { return c.blockOfEach(c.rank) },
		issue: func(ctx context.Context, c *Call) error {
			return c.comm.AllToAll(ctx, c.Send, c.Recv, c.Type, c.stream)
		},
	},
	{
		name: "alltoallv", sendsToEach: true, receivesFromEach: true, busFactor: othersShare,
		expect: (*Call).partOfEach,
		issue: func(ctx context.Context, c *Call) error {
			return c.comm.AllToAllV(ctx, c.Send, c.parts, c.Recv, c.parts, c.Type, c.stream)
		},
	},
	{
		name: "sendrecv", busFactor: whole,
		expect: func(c *Call) []segment { return c.block(c.previous(), 0) },
		issue:  passAlongRing,
	},
}

func whole(float64) float64 { return 1 }

func othersShare(ranks float64) float64 { return (ranks - 1) / ranks }

// passAlongRing sends to the next rank and receives from the previous one. A group
// may not receive into what it sends, so in place it receives into the spare buffer and copies.
func passAlongRing(ctx context.Context, c *Call) error {
	target := c.Recv
	if c.InPlace {
		target = c.spare.Slice(0, c.Recv.Len())
	}
	err := c.comm.Group(ctx, c.stream, func(g *ccl.Group) {
		g.Send(c.Send, c.Type, (c.rank+1)%c.ranks)
		g.Recv(target, c.Type, c.previous())
	})
	switch {
	case err != nil || !c.InPlace:
		return err
	case c.stream != nil:
		return c.stream.Copy(c.Recv, target)
	default:
		return c.comm.Device().Copy(c.Recv, target)
	}
}

// Averages returns a trial of extreme inputs for each collective that reduces and each
// type, in place and not.
func Averages(types []ccl.DataType, count, root int) (trials []Trial) {
	for _, collective := range Collectives {
		if !collective.reduces {
			continue
		}
		for _, dataType := range types {
			for _, inPlace := range []bool{false, true} {
				trials = append(trials, Trial{Collective: collective, Type: dataType, Op: ccl.Avg, Root: root, Count: count, InPlace: inPlace, Extreme: true})
			}
		}
	}
	return trials
}

// Types and Ops list every data type and operator, in the order of nccl-tests.
var (
	Types = []ccl.DataType{
		ccl.Int8, ccl.Uint8, ccl.Int32, ccl.Uint32, ccl.Int64, ccl.Uint64,
		ccl.Float16, ccl.Float32, ccl.Float64, ccl.BFloat16, ccl.Float8E4M3, ccl.Float8E5M2,
	}
	Ops = []ccl.Op{ccl.Sum, ccl.Prod, ccl.Max, ccl.Min, ccl.Avg}
)

// IsFP8 reports whether reducing the type needs [ccl.CapFP8].
func IsFP8(t ccl.DataType) bool { return t == ccl.Float8E4M3 || t == ccl.Float8E5M2 }

// TypesOn returns those of the types that the communicator has for this collective.
func (c Collective) TypesOn(comm *ccl.Comm, types []ccl.DataType) []ccl.DataType {
	if !c.reduces || comm.Supports(ccl.CapFP8).Supported {
		return types
	}
	return slices.DeleteFunc(slices.Clone(types), IsFP8)
}

// Operators returns the operators, or just one for a collective that ignores it.
func (c Collective) Operators(ops []ccl.Op) []ccl.Op {
	if c.reduces {
		return ops
	}
	return []ccl.Op{ccl.Sum}
}
