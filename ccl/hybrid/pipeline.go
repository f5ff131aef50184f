package hybrid

import (
	"cmp"
	"context"
	"slices"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/hybrid/internal/network"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/simd"
	"github.com/halyard/halyard/internal/cluster/streamq"
)

// shortestDirect is the fewest bytes that are worth asking the receiver where they go.
const shortestDirect = 64 << 10

// pipeline is the state of the call that is being issued. On the CPU its methods do their work at
// once, and on a GPU they queue it. After the first failure they do nothing.
type pipeline struct {
	ctx    context.Context //nolint:containedctx // for the length of one call
	stream *device.Stream
	err    error

	collectives uint64 // so far
	call        *driver.Call
	signature   uint64
	size        int // of an element

	// The island's calls work in scratch and terms, a chunk each, and pass token round to synchronize.
	scratch, terms, token device.Span
	// On a GPU, one chunk's step runs while the stream finishes the one before and prepares the next.
	chunks   [2]chunk
	current  int
	pending  *chunk
	batch    []device.Piece
	messages []message
	// sent and received are the parts of an exchange in a CPU island, by rank there.
	sent, received []ccl.Part
}

// chunk is as much of a call as passes through the buffers at once.
type chunk struct {
	hostStage, deviceStage device.Span
	chunkUse
	step step
	// copies follow the step, and then finish does.
	copies []device.Piece
}

type chunkUse struct {
	// elements is a range of the call's, or of each rank's block.
	elements extent
	rails    int
	// byRank says that the chunk has a piece for each rank.
	byRank bool
	// confirms says that all ranks must learn here that the others make the same call.
	confirms bool
	finish   func(*comm, *chunk)
	staged   int // bytes
	turn     streamq.Turn
}

// stageBytes is the size of a chunk's stages: what goes out, and what comes in.
func (c *comm) stageBytes() int { return 2 * c.chunkBytes() }

// nextChunk returns one whose stages are free, once the work that has been issued is done.
func (c *comm) nextChunk() *chunk {
	if c.gpu != nil {
		c.current = (c.current + 1) % len(c.chunks)
	}
	k := &c.chunks[c.current]
	k.chunkUse, k.copies = chunkUse{}, emptied(k.copies)
	k.step = step{signature: c.signature, parts: emptied(k.step.parts)}
	return k
}

// emptied keeps a slice's room, and nothing that it pointed to.
func emptied[T any](items []T) []T { return slices.Delete(items, 0, len(items)) }

// goesDirectly gives the same answer on all ranks.
func (c *comm) goesDirectly(bytes int) bool { return bytes >= shortestDirect && c.network.IsDirect() }

// stage returns memory of the chunk that its step can reach.
func (k *chunk) stage(size int, direct bool) device.Span {
	from := k.hostStage
	if direct && k.deviceStage.Len() > 0 && size >= network.ShortestOnDevice {
		from = k.deviceStage
	}
	k.staged = (k.staged + largestElement - 1) &^ (largestElement - 1)
	k.staged += size
	return from.Slice(k.staged-size, size)
}

// outgoing returns the span as the chunk's step can read it.
func (c *comm) outgoing(k *chunk, span device.Span, direct bool) device.Span {
	if c.gpu == nil {
		return span
	}
	return c.saved(k, span, direct)
}

// saved is outgoing for data that the chunk may overwrite.
func (c *comm) saved(k *chunk, span device.Span, direct bool) device.Span {
	staged := k.stage(span.Len(), direct)
	c.addCopy(staged, span)
	return staged
}

// incoming returns where the chunk's step puts what is meant for the span.
func (c *comm) incoming(k *chunk, span device.Span, direct bool) device.Span {
	if c.gpu == nil {
		return span
	}
	staged := k.stage(span.Len(), direct)
	k.copies = append(k.copies, device.Piece{Dst: span, Src: staged})
	return staged
}

// submit has the chunk's step run, if it has one. Its copies and finish follow by the next submit, or drain.
func (c *comm) submit(k *chunk) {
	c.flushCopies()
	switch {
	case c.err != nil || k.step.run == nil:
	case c.gpu == nil:
		c.err = c.team.run(c.ctx, &k.step)
	default:
		k.turn, c.err = c.gpu.steps.Add(c.ctx, c.stream, k.step.copyTo)
	}
	c.drain()
	c.pending = k
	if c.gpu == nil {
		c.drain()
	}
}

func (c *comm) drain() {
	k := c.pending
	if k == nil {
		return
	}
	c.pending = nil
	if c.err == nil && c.gpu != nil && k.step.run != nil {
		c.err = c.gpu.steps.Gate(c.ctx, c.stream, k.turn)
	}
	for _, piece := range k.copies {
		c.addCopy(piece.Dst, piece.Src)
	}
	c.flushCopies()
	if k.confirms {
		c.onIsland(func(g *ccl.Group) { g.Broadcast(c.token, c.token, ccl.Uint8, 0) })
	}
	if k.finish != nil {
		k.finish(c, k)
	}
}

// confirm has the chunk's step begin only once the whole island has made the call, and no rank of that
// go on before the step has ended. The first rail must then hear from all islands in it.
func (c *comm) confirm(k *chunk) {
	k.confirms = true
	c.onIsland(func(g *ccl.Group) { g.Reduce(c.token, c.token, ccl.Uint8, ccl.Max, 0) })
}

// finishIssue lets go of the caller's memory, which may be Go slices.
func (c *comm) finishIssue() error {
	err := c.err
	c.ctx, c.stream = nil, nil
	c.call, c.err = nil, nil
	k := &c.chunks[c.current]
	k.step = step{parts: emptied(k.step.parts)}
	return err
}

// addCopy skips data that is in place already. Until flushCopies, copies are in no order.
func (c *comm) addCopy(to, from device.Span) {
	switch {
	case c.err != nil || to.Len() == 0 || to.Overlaps(from):
	case c.gpu == nil:
		simd.Copy(to.UnsafePointer(), from.UnsafePointer(), to.Len(), false)
	default:
		c.batch = append(c.batch, device.Piece{Dst: to, Src: from})
	}
}

func (c *comm) flushCopies() {
	switch {
	case len(c.batch) == 0:
		return
	case c.err != nil:
	case len(c.batch) == 1:
		c.err = c.stream.Copy(c.batch[0].Dst, c.batch[0].Src)
	default:
		c.err = c.stream.CopyBatch(c.batch)
	}
	c.batch = emptied(c.batch)
}

func (c *comm) copy(to, from device.Span) {
	c.addCopy(to, from)
	c.flushCopies()
}

// onIsland makes a group of calls within the island, if that has other ranks. A collective avoids
// sends and receives there, which would match a message of the user's that the library has buffered.
func (c *comm) onIsland(record func(*ccl.Group)) {
	c.flushCopies()
	if c.island == nil || c.err != nil {
		return
	}
	if err := c.island.Group(c.ctx, c.stream, record); err != nil {
		c.err = cmp.Or(c.ctx.Err(), c.fromIsland(err))
	}
}

// of returns elements of a span.
func (c *comm) of(span device.Span, e extent) device.Span { return e.in(span, c.size) }
