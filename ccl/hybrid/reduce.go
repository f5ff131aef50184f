package hybrid

import (
	"context"
	"math/bits"
	"unsafe"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/simd"
)

// shortestRingStep is the fewest bytes in a step that are worth a ring's many steps.
const shortestRingStep = 8 << 10

// Reduce and reduce-scatter are an all-reduce of which each rank keeps its part.
var reducing = stages{(*lane).reduceAtHome, (*lane).reduceAcross, (*lane).shareReduced}

// output is where the chunk's result comes together.
func (l *lane) output() device.Span {
	if l.call.Kind == driver.ReduceScatter || l.call.Recv.Len() == 0 {
		return l.of(l.scratch, extent{0, l.chunk.len()})
	}
	return l.of(l.call.Recv, l.chunk)
}

// sums is where the chunk's slices are reduced. An average in place spares its input, in
// case it overflows.
func (l *lane) sums() device.Span {
	if l.call.Op == driver.Avg && l.call.Send.Overlaps(l.call.Recv) {
		return l.of(l.scratch, extent{0, l.chunk.len()})
	}
	return l.output()
}

// foldOp leaves the division of an average for the end.
func (l *lane) foldOp() driver.Op {
	if l.call.Op == driver.Avg {
		return driver.Sum
	}
	return l.call.Op
}

func (l *lane) reduceAtHome(ctx context.Context) error {
	input, output := l.of(l.call.Send, l.chunk), l.sums()
	return l.onIsland(ctx, func(g *ccl.Group) {
		if l.divides() {
			g.ReduceScatter(input, l.of(output, l.slice(l.seat)), l.call.Type, l.foldOp())
			return
		}
		for seat := range l.fellows() {
			if slice := l.slice(seat); slice.len() > 0 {
				g.Reduce(l.of(input, slice), l.of(output, slice), l.call.Type, l.foldOp(), seat)
			}
		}
	})
}

func (l *lane) reduceAcross(ctx context.Context) error {
	slice := l.slice(l.seat)
	l.notFinite = false
	if slice.len() == 0 {
		return nil
	}
	r := reduction{lane: l, start: slice.from, result: l.of(l.sums(), slice)}
	if r.partial = r.result; l.island == nil {
		r.partial = l.of(l.call.Send, l.chunk)
	}
	if l.device.Info().HostAccessible {
		return r.run(ctx)
	}
	from, to := r.partial, r.result
	r.result = l.staged.Slice(0, to.Len())
	r.partial = r.result
	if err := l.copy(r.partial, from); err != nil {
		return err
	}
	if err := r.run(ctx); err != nil {
		return err
	}
	return l.copy(to, r.result)
}

func (l *lane) shareReduced(ctx context.Context) error {
	overflowed, err := l.overflowed(ctx)
	if overflowed {
		l.widened = append(l.widened, l.chunk)
	}
	if err != nil || overflowed || l.call.Kind == driver.Reduce && l.fromRoot() != 0 {
		return err
	}
	if err := l.copy(l.of(l.output(), l.slice(l.seat)), l.of(l.sums(), l.slice(l.seat))); err != nil {
		return err
	}
	if err := l.shareSlices(ctx, l.output()); err != nil || l.call.Kind != driver.ReduceScatter {
		return err
	}
	start := l.rank * l.call.Count
	from, to := max(start, l.chunk.from), min(start+l.call.Count, l.chunk.to)
	if from >= to {
		return nil
	}
	return l.copy(l.of(l.call.Recv, extent{from - start, to - start}), l.of(l.output(), extent{from - l.chunk.from, to - l.chunk.from}))
}

// reduction is this rank's slice of a chunk, in host memory, on its way across the
// islands. All its segments take each step together. Every island gets the same bits.
type reduction struct {
	*lane
	start           int // of the slice in the chunk
	partial, result device.Span
}

// run has two islands swap at any size, which moves as much as a ring does, in one step.
func (r *reduction) run(ctx context.Context) (err error) {
	if r.chunk.len()*r.call.Type.Size()/r.widest/len(r.islands) < shortestRingStep || len(r.islands) <= 2 {
		err = r.byDoubling(ctx)
	} else {
		err = r.byRing(ctx)
	}
	if err == nil && r.call.Op == driver.Avg {
		r.notFinite = !simd.Finite(r.result.UnsafePointer(), r.slice(r.seat).len(), simd.Type(r.call.Type))
	}
	return err
}

func (r *reduction) in(span device.Span, e extent) device.Span {
	return r.of(span, extent{e.from - r.start, e.to - r.start})
}

// landing returns where to receive what will be folded with own. The result serves while
// it is free, which leaves the sum one buffer less to pull through the cache.
func (r *reduction) landing(own device.Span) device.Span {
	if own.Overlaps(r.result) {
		return r.inbox
	}
	return r.result
}

// fold combines what has arrived with our own into the result.
func (r *reduction) fold(own device.Span, e extent) {
	targets := [...]unsafe.Pointer{r.in(r.result, e).UnsafePointer()}
	sources := [...]unsafe.Pointer{r.in(own, e).UnsafePointer(), r.in(r.landing(own), e).UnsafePointer()}
	simd.Reduce(targets[:], sources[:], e.len(), simd.Type(r.call.Type), simd.Op(r.foldOp()), 0)
}

func (r *reduction) conclude(e extent) {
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
			into = r.landing(r.partial)
		}
		sent, received := r.wrap(r.home-step), r.wrap(r.home-step-1)
		for _, segment := range r.segments {
			r.receive(r.ownerOf(segment, -1), r.in(into, segment.part(received, islands)))
			r.send(r.ownerOf(segment, 1), r.in(from, segment.part(sent, islands)))
		}
		if err := r.complete(ctx); err != nil {
			return err
		}
		for _, segment := range r.segments {
			if part := segment.part(received, islands); folding && part.len() > 0 {
				if r.fold(r.partial, part); step == islands-2 {
					r.conclude(part)
				}
			}
		}
		from = r.result
	}
	return nil
}

// byDoubling swaps whole segments in pairs. Each island beyond a power of two leaves its own to a partner.
func (r *reduction) byDoubling(ctx context.Context) error {
	none, paired := device.Span{}, 1<<(bits.Len(uint(len(r.islands)))-1)
	if r.home >= paired {
		if err := r.swap(ctx, r.home-paired, r.partial, none); err != nil {
			return err
		}
		return r.swap(ctx, r.home-paired, none, r.result)
	}
	whole, sofar, guest := r.slice(r.seat), r.partial, r.home+paired
	if guest < len(r.islands) {
		if err := r.swap(ctx, guest, none, r.landing(sofar)); err != nil {
			return err
		}
		r.fold(sofar, whole)
		sofar = r.result
	}
	for distance := 1; distance < paired; distance *= 2 {
		if err := r.swap(ctx, r.home^distance, sofar, r.landing(sofar)); err != nil {
			return err
		}
		r.fold(sofar, whole)
		sofar = r.result
	}
	if err := r.copy(r.result, sofar); err != nil {
		return err
	}
	if r.conclude(whole); guest < len(r.islands) {
		return r.swap(ctx, guest, r.result, none)
	}
	return nil
}

// swap sends to and receives from the owners in one island. Either span may be left out.
func (r *reduction) swap(ctx context.Context, island int, from, into device.Span) error {
	for _, segment := range r.segments {
		peer := r.ownerOf(segment, island-r.home)
		if into.Len() > 0 {
			r.receive(peer, r.in(into, segment))
		}
		if from.Len() > 0 {
			r.send(peer, r.in(from, segment))
		}
	}
	return r.complete(ctx)
}
