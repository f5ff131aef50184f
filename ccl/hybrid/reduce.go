package hybrid

import (
	"context"
	"math/bits"
	"unsafe"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/simd"
	"github.com/halyard/halyard/internal/binding/average"
)

// shortestRingStep is the fewest bytes in a step that are worth a ring's many steps.
const shortestRingStep = 8 << 10

// Reduce and reduce-scatter are an all-reduce of which each rank keeps its part.
var reducing = stages{(*pipelineSlot).reduceInIsland, (*pipelineSlot).reduceAcross, (*pipelineSlot).shareReduced}

// output is where the chunk's result comes together.
func (p *pipelineSlot) output() device.Span {
	if p.call.Kind == driver.ReduceScatter || p.call.Recv.Len() == 0 {
		return p.of(p.scratch, extent{0, p.chunk.len()})
	}
	return p.of(p.call.Recv, p.chunk)
}

// sums is where the chunk's slices are reduced. An average in place preserves its input, in
// case it overflows.
func (p *pipelineSlot) sums() device.Span {
	if p.call.Op == driver.Avg && p.call.Send.Overlaps(p.call.Recv) {
		return p.of(p.scratch, extent{0, p.chunk.len()})
	}
	return p.output()
}

// foldOp leaves the division of an average for the end.
func (p *pipelineSlot) foldOp() driver.Op {
	if p.call.Op == driver.Avg {
		return driver.Sum
	}
	return p.call.Op
}

func (p *pipelineSlot) reduceInIsland(ctx context.Context) error {
	input, output := p.of(p.call.Send, p.chunk), p.sums()
	return p.onIsland(ctx, func(g *ccl.Group) {
		if p.divides() {
			g.ReduceScatter(input, p.of(output, p.slice(p.islandRank)), p.call.Type, p.foldOp())
			return
		}
		for islandRank := range p.islandRanks() {
			if slice := p.slice(islandRank); slice.len() > 0 {
				g.Reduce(p.of(input, slice), p.of(output, slice), p.call.Type, p.foldOp(), islandRank)
			}
		}
	})
}

func (p *pipelineSlot) reduceAcross(ctx context.Context) error {
	slice := p.slice(p.islandRank)
	p.notFinite = false
	if slice.len() == 0 {
		return nil
	}
	sums := p.of(p.sums(), slice)
	r := reduction{pipelineSlot: p, start: slice.from, partial: sums, result: sums}
	if p.island == nil {
		r.partial = p.of(p.call.Send, p.chunk)
	}
	if p.device.Info().HostAccessible {
		return r.run(ctx)
	}
	from, to := r.partial, r.result
	r.result = p.staged.Slice(0, to.Len())
	r.partial = r.result
	if err := p.copy(r.partial, from); err != nil {
		return err
	}
	if err := r.run(ctx); err != nil {
		return err
	}
	return p.copy(to, r.result)
}

func (p *pipelineSlot) shareReduced(ctx context.Context) error {
	overflowed, err := p.overflowed(ctx)
	if overflowed {
		p.widened = append(p.widened, p.chunk)
	}
	if err != nil || overflowed || p.call.Kind == driver.Reduce && p.fromRoot() != 0 {
		return err
	}
	if err := p.copy(p.of(p.output(), p.slice(p.islandRank)), p.of(p.sums(), p.slice(p.islandRank))); err != nil {
		return err
	}
	if err := p.shareSlices(ctx, p.output()); err != nil || p.call.Kind != driver.ReduceScatter {
		return err
	}
	start := p.rank * p.call.Count
	from, to := max(start, p.chunk.from), min(start+p.call.Count, p.chunk.to)
	if from >= to {
		return nil
	}
	return p.copy(p.of(p.call.Recv, extent{from - start, to - start}), p.of(p.output(), extent{from - p.chunk.from, to - p.chunk.from}))
}

// reduction is this rank's slice of a chunk, in host memory, being reduced across the
// islands. All its segments take each step together. Every island gets the same bits.
type reduction struct {
	*pipelineSlot
	start           int // of the slice in the chunk
	partial, result device.Span
}

// run uses recursive doubling for short chunks, and for two islands, where it moves as much as a ring in one step.
func (r *reduction) run(ctx context.Context) (err error) {
	if r.chunk.len()*r.call.Type.Size()/r.widest/len(r.islands) < shortestRingStep || len(r.islands) <= 2 {
		err = r.byDoubling(ctx)
	} else {
		err = r.byRing(ctx)
	}
	if err == nil && r.call.Op == driver.Avg {
		r.notFinite = !simd.Finite(r.result.UnsafePointer(), r.slice(r.islandRank).len(), simd.Type(r.call.Type))
	}
	return err
}

func (r *reduction) in(span device.Span, e extent) device.Span {
	return r.of(span, extent{e.from - r.start, e.to - r.start})
}

// recvBuffer returns where to receive what will be folded with own. It uses the result buffer
// while that is free, so that the sum reads one buffer less.
func (r *reduction) recvBuffer(own device.Span) device.Span {
	if own.Overlaps(r.result) {
		return r.inbox
	}
	return r.result
}

// fold combines what has arrived with our own into the result.
func (r *reduction) fold(own device.Span, e extent) {
	targets := [...]unsafe.Pointer{r.in(r.result, e).UnsafePointer()}
	sources := [...]unsafe.Pointer{r.in(own, e).UnsafePointer(), r.in(r.recvBuffer(own), e).UnsafePointer()}
	simd.Reduce(targets[:], sources[:], e.len(), simd.Type(r.call.Type), simd.Op(r.foldOp()), 0)
}

func (r *reduction) divideAverage(e extent) {
	if r.call.Op == driver.Avg {
		simd.Divide(r.in(r.result, e).UnsafePointer(), e.len(), simd.Type(r.call.Type), r.ranks)
	}
}

// byRing sends each part of a segment once round to be reduced, and once round to be shared.
func (r *reduction) byRing(ctx context.Context) error {
	islands, from := len(r.islands), r.partial
	for step := range 2 * (islands - 1) {
		folding, into := step < islands-1, r.result
		if folding {
			into = r.recvBuffer(r.partial)
		}
		sent, received := r.wrap(r.ownIsland-step), r.wrap(r.ownIsland-step-1)
		for _, segment := range r.segments {
			r.receive(r.ownerOf(segment, -1), r.in(into, segment.part(received, islands)))
			r.send(r.ownerOf(segment, 1), r.in(from, segment.part(sent, islands)))
		}
		if err := r.complete(ctx); err != nil {
			return err
		}
		for _, segment := range r.segments {
			if part := segment.part(received, islands); folding && part.len() > 0 {
				r.fold(r.partial, part)
				if step == islands-2 {
					r.divideAverage(part)
				}
			}
		}
		from = r.result
	}
	return nil
}

// byDoubling is recursive doubling. Each island beyond a power of two sends its data to a partner, and gets the result from it.
func (r *reduction) byDoubling(ctx context.Context) error {
	none, paired := device.Span{}, 1<<(bits.Len(uint(len(r.islands)))-1)
	if r.ownIsland >= paired {
		if err := r.swap(ctx, r.ownIsland-paired, r.partial, none); err != nil {
			return err
		}
		return r.swap(ctx, r.ownIsland-paired, none, r.result)
	}
	whole, accumulated := r.slice(r.islandRank), r.partial
	extra := r.ownIsland + paired
	if extra < len(r.islands) {
		if err := r.swap(ctx, extra, none, r.recvBuffer(accumulated)); err != nil {
			return err
		}
		r.fold(accumulated, whole)
		accumulated = r.result
	}
	for distance := 1; distance < paired; distance *= 2 {
		if err := r.swap(ctx, r.ownIsland^distance, accumulated, r.recvBuffer(accumulated)); err != nil {
			return err
		}
		r.fold(accumulated, whole)
		accumulated = r.result
	}
	if err := r.copy(r.result, accumulated); err != nil {
		return err
	}
	r.divideAverage(whole)
	if extra < len(r.islands) {
		return r.swap(ctx, extra, r.result, none)
	}
	return nil
}

// swap sends to and receives from the owners in one island. Either span may be left out.
func (r *reduction) swap(ctx context.Context, island int, from, into device.Span) error {
	for _, segment := range r.segments {
		peer := r.ownerOf(segment, island-r.ownIsland)
		if into.Len() > 0 {
			r.receive(peer, r.in(into, segment))
		}
		if from.Len() > 0 {
			r.send(peer, r.in(from, segment))
		}
	}
	return r.complete(ctx)
}

// reduce takes an average from a wide sum wherever the plain one may overflow: for
// integers always, and for floats in each chunk whose plain sum was not finite.
func (c *comm) reduce(ctx context.Context, call driver.Call) error {
	count := call.Send.Len() / call.Type.Size()
	c.widened = c.widened[:0]
	if average.OfIntegers(&call) {
		c.widened = append(c.widened, extent{0, count})
	} else if err := c.pipeline(ctx, reducing, count); err != nil {
		return err
	}
	for _, e := range c.widened {
		for piece := range average.Pieces(c.stage, call, c.rank, e.from, e.to) {
			if err := c.averagePiece(ctx, &piece); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *comm) averagePiece(ctx context.Context, p *average.Piece) error {
	if err := c.copy(p.Staged, p.Input); err != nil {
		return err
	}
	p.Widen()
	for i := range c.slots {
		c.slots[i].call = p.Sum
	}
	if err := c.pipeline(ctx, reducing, p.Sum.Count); err != nil || p.Output.Len() == 0 {
		return err
	}
	p.Narrow(c.ranks)
	return c.copy(p.Output, p.Result)
}

// overflowed reports whether any average of the chunk is not finite. All ranks get one
// answer, since each island has the whole chunk, with the same bits.
func (p *pipelineSlot) overflowed(ctx context.Context) (bool, error) {
	if p.call.Op != driver.Avg {
		return false, nil
	}
	word := p.inbox.Slice(0, 1)
	flag := (*byte)(word.UnsafePointer())
	*flag = 0
	if p.notFinite {
		*flag = 1
	}
	if err := p.onIsland(ctx, func(g *ccl.Group) { g.AllReduce(word, word, ccl.Uint8, ccl.Max) }); err != nil {
		return false, err
	}
	return *flag != 0, nil
}
