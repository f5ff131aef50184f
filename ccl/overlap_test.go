package ccl_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func TestOverlapInAGroupIsRefusedAndHarmsNothing(t *testing.T) {
	comms, span := newComms(t, 2), floats(8)
	testutil.Refused(t, comms[0].Group(t.Context(), nil, func(g *ccl.Group) {
		g.Send(span, ccl.Float32, 1)
		g.Recv(span.Slice(28, 4), ccl.Float32, 1)
	}), errs.ErrInvalidArgument, "call 2 (Recv) writes memory that call 1 (Send) reads")
	testutil.Refused(t, comms[1].Group(t.Context(), newStream(t, comms[1]), func(g *ccl.Group) {
		g.AllReduce(span, span, ccl.Float32, ccl.Sum)
		g.Recv(span.Slice(4, 4), ccl.Float32, 0)
	}), errs.ErrInvalidArgument, "call 1 (AllReduce) writes memory that call 2 (Recv) writes too")
	requireUsable(t, comms)
}

// footprint is a call of rank 1 of 3, with the bytes that it reads and writes as bits.
type footprint struct {
	record        func(*ccl.Group)
	reads, writes uint64
}

func drawFootprint(t *rapid.T, memory device.Span) footprint {
	n, at, apart := rapid.IntRange(0, 3).Draw(t, "count"), rapid.IntRange(0, 55).Draw(t, "offset"), device.SpanOf(make([]byte, 9))
	bits := func(offset, length int) uint64 { return (1<<length - 1) << offset }
	one, own, all := memory.Slice(at, n), memory.Slice(at+n, n), memory.Slice(at, 3*n)
	parts, ends := []ccl.Part{{Offset: 2 * n, Count: n}, {}, {Count: n}}, bits(at, n)|bits(at+2*n, n)
	return []footprint{
		{func(g *ccl.Group) { g.Send(all, ccl.Uint8, 0) }, bits(at, 3*n), 0},
		{func(g *ccl.Group) { g.Recv(one, ccl.Uint8, 0) }, 0, bits(at, n)},
		{func(g *ccl.Group) { g.AllReduce(one, own, ccl.Uint8, ccl.Sum) }, bits(at, n), bits(at+n, n)},
		{func(g *ccl.Group) { g.AllReduce(one, one, ccl.Uint8, ccl.Sum) }, bits(at, n), bits(at, n)},
		{func(g *ccl.Group) { g.Reduce(one, own, ccl.Uint8, ccl.Sum, 0) }, bits(at, n), 0},
		{func(g *ccl.Group) { g.Broadcast(one, own, ccl.Uint8, 0) }, 0, bits(at+n, n)},
		{func(g *ccl.Group) { g.ReduceScatter(all, own, ccl.Uint8, ccl.Sum) }, bits(at, 3*n), bits(at+n, n)},
		{func(g *ccl.Group) { g.AllGather(own, all, ccl.Uint8) }, bits(at+n, n), ends},
		{func(g *ccl.Group) { g.Gather(own, all, ccl.Uint8, 1) }, bits(at+n, n), ends},
		{func(g *ccl.Group) { g.Scatter(all, own, ccl.Uint8, 1) }, bits(at, 3*n), 0},
		{func(g *ccl.Group) { g.Broadcast(one, one, ccl.Uint8, 1) }, bits(at, n), 0},
		{func(g *ccl.Group) { g.Broadcast(one, own, ccl.Uint8, 1) }, bits(at, n), bits(at+n, n)},
		{func(g *ccl.Group) { g.AllToAllV(all, parts, all, parts, ccl.Uint8) }, ends, ends},
		{func(g *ccl.Group) { g.AllToAllV(all, parts, apart, parts, ccl.Uint8) }, ends, 0},
	}[rapid.IntRange(0, 13).Draw(t, "call")]
}

// ended has a group checked, and then not issued.
func ended(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

func TestExactlyTheGroupsThatOverlapAreRefused(t *testing.T) {
	c, ctx, memory := newComms(t, 3)[1], ended(t), device.SpanOf(make([]byte, 64))
	rapid.Check(t, func(t *rapid.T) {
		var calls []footprint
		for want := context.Canceled; !errors.Is(want, errs.ErrInvalidArgument) && len(calls) < 20; {
			next := drawFootprint(t, memory)
			if slices.ContainsFunc(calls, func(f footprint) bool { return f.writes&(next.reads|next.writes)|f.reads&next.writes != 0 }) {
				want = errs.ErrInvalidArgument
			}
			calls = append(calls, next)
			require.ErrorIs(t, c.Group(ctx, nil, func(g *ccl.Group) {
				for _, call := range calls {
					call.record(g)
				}
			}), want)
		}
	})
}

func TestOneOverlapIsFoundAmongManyCalls(t *testing.T) {
	const calls = 100_000
	memory := device.SpanOf(make([]byte, calls))
	testutil.Refused(t, newComms(t, 2)[0].Group(ended(t), nil, func(g *ccl.Group) {
		for i := range calls {
			g.Recv(memory.Slice(calls-1-i, 1), ccl.Uint8, 1)
		}
		g.Send(memory.Slice(calls-1, 1), ccl.Uint8, 1)
	}), errs.ErrInvalidArgument, "call 1 (Recv) writes memory that call 100001 (Send) reads")
}
