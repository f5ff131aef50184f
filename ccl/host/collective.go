package host

import (
	"context"
	"math/bits"
	"time"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/simd"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

const (
	// maxInlineInWindow is where working in place starts to beat saving a round,
	// unless ranks share cores, which makes a round cost a switch of processes.
	maxInlineInWindow = 1 << 10
	// maxBrief is the largest buffer whose size hardly shows in the time of a call.
	maxBrief = 256
	// From streamedFrom bytes of output, on all ranks together, stores bypass the cache.
	streamedFrom = 16 << 20
	// From streamedStage bytes, so do stores to a stage or a ring: a peer reads a line
	// from memory faster than from our core's own cache.
	streamedStage = 8 << 10
	// From tunedFrom bytes, stores for a peer spill into a cache that cores may share, and a tuner decides.
	tunedFrom = 256 << 10
	// tunedSizes is the number of doublings from there that have a tuner of their own.
	tunedSizes = 7
	// directStep is how much is done on the direct route between two checks for failure.
	directStep = 16 << 20
)

func (c *comm) collective(ctx context.Context, call *driver.Call) error {
	c.step()
	err := c.runCollective(ctx, call)
	if err != nil {
		err = c.fail(ctx, err) // before we count as finished, or our leaving would seem harmless
	}
	c.way, c.tuner = streamed, nil
	if c.inUse.Load() != nil {
		c.inUse.Store(nil)
	}
	c.step()
	return err
}

// step marks the start or the end of a collective.
func (c *comm) step() {
	c.progress++
	wait.StoreRelease(&c.area(c.rank).progress, c.progress)
}

func (c *comm) runCollective(ctx context.Context, call *driver.Call) (err error) {
	all := c.offer(call)
	if c.tree != nil {
		all, err = c.meetInTree(ctx, all, call)
	} else {
		all, err = c.meet(ctx, all)
	}
	if err != nil {
		return err
	}
	return c.follow(ctx, call, all)
}

// follow does what comes after the first round, on the best route that suits all ranks.
func (c *comm) follow(ctx context.Context, call *driver.Call, all terms) error {
	if all.flags&differs != 0 {
		return recorder.ErrDiffers
	}
	c.contended, c.way = all.flags&contended != 0, all.flags.way()
	c.takeFactors(all)
	if call.Kind == driver.AllToAllV {
		if err := c.agreeOnParts(call); err != nil {
			return err
		}
	}
	switch {
	case all.flags&noInline == 0:
		c.brief = !c.yielded && bufferSize(call) <= maxBrief
		return c.runInline(ctx, call)
	case all.flags&noDirect == 0 && c.locate():
		return c.runTuned(ctx, call, (*comm).runDirect)
	case all.flags&noAttach == 0 && c.way >= attached:
		return c.runTuned(ctx, call, (*comm).moveAttached)
	default:
		return c.runTuned(ctx, call, (*comm).runStaged)
	}
}

func (c *comm) runInline(ctx context.Context, call *driver.Call) (err error) {
	switch {
	case call.Recv.Len() == 0:
		return nil
	case c.tree != nil && call.Kind == driver.AllReduce:
		copyIn(call.Recv.UnsafePointer(), byteRange{size: call.Recv.Len()}, c.packedResult(), false)
		return nil
	case c.tree != nil && packs(call):
		c.locatePacked(call.Send.Len())
	default:
		for peer := range c.ranks {
			c.from[peer] = unsafe.Pointer(&c.posted(peer).inline)
		}
	}
	c.from[c.rank] = call.Send.UnsafePointer()
	if call.Kind.Reduces() {
		c.reduceInline(call)
	} else {
		err = c.pull(ctx, call)
	}
	c.from[c.rank] = nil // it may point into a Go slice
	return err
}

func (c *comm) runDirect(ctx context.Context, call *driver.Call) (err error) {
	if call.Kind.Reduces() {
		err = c.reduceDirect(ctx, call)
	} else {
		err = c.pull(ctx, call)
	}
	if err != nil {
		return err
	}
	return c.syncRound(ctx) // only then are this rank's buffers its own again
}

func (c *comm) runStaged(ctx context.Context, call *driver.Call) error {
	if call.Kind.Reduces() {
		return c.reduceStaged(ctx, call)
	}
	return c.moveStaged(ctx, call)
}

// runTuned runs a call in the way that rank 0 has chosen, and tells its tuner the cost.
func (c *comm) runTuned(ctx context.Context, call *driver.Call, run func(*comm, context.Context, *driver.Call) error) error {
	if c.tuner == nil {
		return run(c, ctx, call)
	}
	began := time.Now()
	err := run(c, ctx, call)
	c.tuner.record(float64(time.Since(began))/float64(bufferSize(call)), c.ways)
	return err
}

func bufferSize(call *driver.Call) int { return max(call.Send.Len(), call.Recv.Len()) }

// choose is for rank 0, which picks the way for all where that is in doubt.
func (c *comm) choose(call *driver.Call, closed flags) way {
	size, route := bufferSize(call), 0
	mayAttach := closed&noAttach == 0
	c.ways = stagedWays
	switch {
	case size < tunedFrom:
		return streamed
	case closed&noDirect == 0 && (call.Send.Len() > 0 || !mayAttach): // with no input, it cannot know of a window
		route = 1
	case mayAttach && call.Kind == driver.Broadcast && size <= fewStages:
		c.ways = allWays
	case mayAttach:
		c.ways = wholeWays
	}
	if c.ways == stagedWays && c.streams(call) {
		return streamed
	}
	c.tuner = &c.tuners[route][call.Kind][min(bits.Len(uint(size/tunedFrom)), tunedSizes)-1]
	if c.tuner.costs == [allWays]float64{} && c.ways > stagedWays {
		c.tuner.kept = attached
	}
	if way := c.tuner.next(); int(way) < c.ways {
		return way
	}
	*c.tuner = tuner{} // that way has closed
	return streamed
}

// streamsToStage reports whether a piece of that size bypasses the cache.
func (c *comm) streamsToStage(size int) bool {
	return size >= streamedStage && c.way != cached && c.way != split
}

// offer fills the first round's slot, and returns this rank's terms. The slot is never read back here:
// that would fetch its line again from the rank that took it.
func (c *comm) offer(call *driver.Call) terms {
	s, size, mine := c.next(), call.Send.Len(), noDirect|noAttach|c.contention()
	inlined := size <= c.inlineLimit
	if call.Kind == driver.AllToAllV {
		inlined = false // a second round tells every rank of a mismatch that only one can see
		c.offerParts(call)
	}
	// A rank with no input does not know the size of the others', and keeps all routes open.
	if !inlined || size > maxInlineInWindow && !c.contended || size == 0 && call.Count > 0 {
		where, found := c.placesOf(call)
		if found {
			mine &^= noDirect
			inlined = inlined && size == 0
		}
		if (!inlined || size == 0) && !call.Kind.Reduces() && !exchangesInPlace(call) && !c.attachment.refused {
			mine &^= noAttach
			where.address = uintptr(call.Send.UnsafePointer())
		}
		*s.places(), c.offered = where, where
	}
	if inlined {
		copy(s.inline[:size], unsafe.Slice((*byte)(call.Send.UnsafePointer()), size))
	} else {
		mine |= noInline
	}
	if call.PreMultiplies {
		s.factor, s.factorRound = call.Factor, c.round+1
		mine |= hasFactor
	}
	if c.rank == 0 {
		mine |= flags(c.choose(call, mine)) << wayShift
	}
	return terms{signatureOf(call), mine}
}

func (c *comm) contention() flags {
	if c.policy.Contended() {
		return contended
	}
	return 0
}

// streams reports whether the call's output is too large to be worth caching.
func (c *comm) streams(call *driver.Call) bool {
	return max(call.Recv.Len(), call.Count*call.Type.Size())*c.ranks >= streamedFrom
}

// inSteps does a long job in parts, and stops between them if ctx has ended or a rank is lost.
func (c *comm) inSteps(ctx context.Context, size int, do func(offset, size int)) error {
	for offset := 0; offset < size; offset += directStep {
		if offset > 0 {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := c.checkPeers(); err != nil {
				return err
			}
		}
		do(offset, min(directStep, size-offset))
	}
	return nil
}

// byteRange is a range of bytes in a buffer.
type byteRange struct{ offset, size int }

// step returns the nth piece of the range, which is empty past its end.
func (s byteRange) step(n, piece int) byteRange {
	return byteRange{s.offset + n*piece, max(0, min(piece, s.size-n*piece))}
}

// copyOut copies a range of a buffer to a stage.
func (c *comm) copyOut(stage, buffer unsafe.Pointer, s byteRange) {
	if s.size > 0 {
		simd.Copy(stage, unsafe.Add(buffer, s.offset), s.size, c.streamsToStage(s.size))
	}
}

// copyIn copies to a range of a buffer, unless the data is there already.
func copyIn(buffer unsafe.Pointer, s byteRange, from unsafe.Pointer, streamed bool) {
	if s.size > 0 && unsafe.Add(buffer, s.offset) != from {
		simd.Copy(unsafe.Add(buffer, s.offset), from, s.size, streamed)
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
