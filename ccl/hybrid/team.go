package hybrid

import (
	"context"
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/halyard/halyard/ccl/hybrid/internal/network"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/simd"
)

// longestDoubled is the most bytes for which saving steps beats saving bytes.
const longestDoubled = 32 << 10

// step is a chunk's work between islands. It touches only host memory, the stages and the network.
type step struct {
	run       func(*team, context.Context) error
	signature uint64
	channel   network.Channel
	in, out   device.Span
	reduction
	// first has messages sent even where they are empty, so that each rail hears from all islands.
	first bool
	// direct is [network.Part.Direct].
	direct bool
	// root is an island, and pattern how the data gets there or from there.
	root    int
	pattern pattern
	// width is the length of each rank's piece. If stride is set, the pieces lie that far apart.
	width, stride int
	parts         []network.Part
}

// channelFor returns that of a step or a block with so many bytes.
func channelFor(bytes int) network.Channel {
	if bytes > longestDoubled {
		return network.Bulk
	}
	return network.Collectives
}

func (s *step) copyTo(other *step) {
	room := other.parts[:0]
	*other = *s
	other.parts = append(room, s.parts...) //nolint:gocritic // room is its own
}

// team runs steps, with the ranks of this rail in the other islands.
// An all-gather takes the rounds of a reduce-scatter backwards. With one block that is not empty, both are a tree.
type team struct {
	*comm
	step    *step
	extents []extent // of each island's block
	edges   []edge
	form    form
	sums    [2]device.Span
	sources []unsafe.Pointer
}

func (t *team) run(ctx context.Context, s *step) error {
	t.step = s
	return s.run(t, ctx)
}

// blocks is a buffer with a block for each island. If stride is set, they lie that far apart.
type blocks struct {
	span         device.Span
	size, stride int // in bytes; in elements
}

// between returns the blocks of the islands from..to, which must be adjacent.
func (t *team) between(b blocks, from, to int) device.Span {
	e := extent{t.extents[from].from, t.extents[to-1].to}
	if b.stride > 0 {
		e = extent{from * b.stride, from*b.stride + e.len()}
	}
	return e.in(b.span, b.size)
}

func (t *team) ownBlock(b blocks) device.Span { return t.between(b, t.ownIsland, t.ownIsland+1) }

func (t *team) divideEvenly(count int) {
	for island := range t.extents {
		t.extents[island] = extent{0, count}.part(island, len(t.extents))
	}
}

func (t *team) divideByRank() {
	start := t.pieces(t.islandRank, 0, 0).from
	for island := range t.extents {
		places := t.pieces(t.islandRank, island, island+1)
		t.extents[island] = extent{places.from - start, places.to - start}.times(t.step.width)
	}
}

// part returns the start of a message with the teammate at that distance.
func (t *team) part(distance int, outgoing bool) network.Part {
	return network.Part{Peer: t.teammate(distance), Channel: t.step.channel, Outgoing: outgoing, Signature: t.step.signature, Direct: t.step.direct}
}

// post sends or receives the blocks of a range of distances, as one message. fill is given each run of
// islands whose blocks lie together, with the distance of the first. No run spans a distance in cuts.
func (t *team) post(p *network.Part, distances extent, fill func(distance, from, to int), cuts ...int) {
	for distance := distances.from; distance < distances.to; {
		from := t.wrap(t.ownIsland + distance)
		end := min(distances.to, distance+len(t.islands)-from)
		for _, cut := range cuts {
			if cut > distance {
				end = min(end, cut)
			}
		}
		if t.step.stride > 0 {
			end = distance + 1
		}
		fill(distance, from, from+end-distance)
		if p.Data.Len() > 0 {
			t.network.Post(p)
			p.Continues = true
		}
		distance = end
	}
	if !p.Continues && t.step.first {
		t.network.Post(p)
	}
}

func (t *team) postBlocks(p network.Part, b blocks, distances extent) {
	t.post(&p, distances, func(_, from, to int) { p.Data = t.between(b, from, to) })
}

const noIsland = -1

// gatherBlocks gives this rank every island's block. complete is an island that has them already, or noIsland.
func (t *team) gatherBlocks(ctx context.Context, b blocks, complete int) error {
	for _, r := range slices.Backward(t.rounds) {
		if t.ownIsland == complete {
			r.passed = extent{}
		} else if t.wrap(t.ownIsland+r.from) == complete {
			r.reduced = extent{}
		}
		t.postBlocks(t.part(r.from, true), b, r.reduced)
		t.postBlocks(t.part(r.to, false), b, r.passed)
		if err := t.network.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// reduceBlocks reduces this island's block over all islands, and returns it: result, unless there is
// no other island. The other blocks' sums pass through partial. Both may be the blocks of own.
func (t *team) reduceBlocks(ctx context.Context, own, partial blocks, result device.Span) (device.Span, error) {
	reduced := math.MinInt // the blocks before that distance are sums
	sumOf := func(distance, from, to int) device.Span {
		if distance == 0 {
			return result
		}
		return t.between(partial, from, to)
	}
	current := func(distance, from, to int) device.Span {
		if distance < reduced {
			return sumOf(distance, from, to)
		}
		return t.between(own, from, to)
	}
	for _, r := range t.rounds {
		out, in := t.part(r.to, true), t.reducing(r.from)
		t.post(&out, r.passed, func(distance, from, to int) { out.Data = current(distance, from, to) }, reduced)
		t.post(&in, r.reduced, func(distance, from, to int) {
			in.Data, in.Operand = sumOf(distance, from, to), current(distance, from, to)
		}, 0, 1, reduced)
		if err := t.network.Wait(ctx); err != nil {
			return device.Span{}, err
		}
		reduced = max(reduced, r.reduced.to)
	}
	return current(0, t.ownIsland, t.ownIsland+1), nil
}

func (t *team) reducing(distance int) network.Part {
	p := t.part(distance, false)
	p.Type, p.Op = t.form.summed, t.form.op
	return p
}

// send and receive are one whole message each.
func (t *team) send(distance int, data device.Span) {
	p := t.part(distance, true)
	p.Data = data
	t.network.Post(&p)
}

func (t *team) receive(distance int, into, operand device.Span) {
	p := t.reducing(distance)
	p.Data, p.Operand = into, operand
	t.network.Post(&p)
}

// double is an all-reduce by recursive doubling, in which all get the same bits. Each island beyond a power
// of two sends its data to a partner, and gets the result from it. It returns own, or one of the two buffers.
func (t *team) double(ctx context.Context, own device.Span, buffers [2]device.Span) (_ device.Span, err error) {
	paired, none := 1<<(bits.Len(uint(len(t.islands)))-1), device.Span{}
	next := func() device.Span { // what is being sent must stay as it is
		if own.Overlaps(buffers[0]) {
			return buffers[1].Slice(0, own.Len())
		}
		return buffers[0].Slice(0, own.Len())
	}
	reduceWith := func(distance int) {
		sum := next()
		t.receive(distance, sum, own)
		own, err = sum, t.network.Wait(ctx)
	}
	if t.ownIsland >= paired {
		t.send(-paired, own)
		t.receive(-paired, next(), none)
		return next(), t.network.Wait(ctx)
	}
	hasPartner := t.ownIsland+paired < len(t.islands)
	if hasPartner {
		reduceWith(paired)
	}
	for bit := 1; bit < paired && err == nil; bit *= 2 {
		distance := (t.ownIsland ^ bit) - t.ownIsland
		t.send(distance, own)
		reduceWith(distance)
	}
	if hasPartner && err == nil {
		t.send(paired, own)
		err = t.network.Wait(ctx)
	}
	return own, err
}

func (t *team) allReduce(ctx context.Context) error {
	s := t.step
	own, err := t.load(ctx, s.in.Len()/s.terms <= longestDoubled)
	if err != nil {
		return err
	}
	if s.in.Len()/s.terms <= longestDoubled {
		sums, err := t.double(ctx, own.span, t.sums)
		if err == nil {
			t.store(s.out, sums)
		}
		return err
	}
	t.divideEvenly(s.count)
	output, partial := blocks{span: s.out, size: s.dataType.Size()}, t.partial()
	if !t.form.converts {
		partial = output
	}
	sums, err := t.reduceBlocks(ctx, own, partial, t.ownBlock(partial))
	if err != nil {
		return err
	}
	t.store(t.ownBlock(output), sums)
	return t.gatherBlocks(ctx, output, noIsland)
}

func (t *team) reduceScatter(ctx context.Context) error {
	own, err := t.load(ctx, t.step.count*t.step.dataType.Size() <= longestDoubled)
	if err != nil {
		return err
	}
	t.divideByRank()
	return t.reduceToOutput(ctx, own, t.step.out)
}

func (t *team) reduceToOutput(ctx context.Context, own blocks, output device.Span) error {
	result := output
	if t.form.converts {
		result = t.ownBlock(t.partial())
	}
	sums, err := t.reduceBlocks(ctx, own, t.partial(), result)
	if err == nil {
		t.store(output, sums)
	}
	return err
}

func (t *team) allGather(ctx context.Context) error {
	t.divideByRank()
	return t.gatherBlocks(ctx, blocks{t.step.out, 1, t.step.stride}, noIsland)
}

// exchange moves the step's parts, with any ranks.
func (t *team) exchange(ctx context.Context) error {
	for i := range t.step.parts {
		t.network.Post(&t.step.parts[i])
	}
	return t.network.Wait(ctx)
}

// copy is for host memory that a device cannot reach.
func (t *team) copy(context.Context) error {
	simd.Copy(t.step.out.UnsafePointer(), t.step.in.UnsafePointer(), t.step.in.Len(), false)
	return nil
}
