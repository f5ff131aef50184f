package host

import (
	"context"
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
	// From streamedFrom bytes of output, on all ranks together, stores bypass the cache.
	streamedFrom = 16 << 20
	// From streamedStage bytes, so do stores to a ring, and to a stage unless a tuner objects: a
	// peer reads a line from memory faster than from the cache of a distant core.
	streamedStage = 8 << 10
	// directStep is how much is done on the direct route between two checks for failure.
	directStep = 16 << 20
)

func (c *comm) collective(ctx context.Context, call *driver.Call) error {
	c.step()
	return c.finish(ctx, c.runCollective(ctx, call))
}

func (c *comm) finish(ctx context.Context, err error) error {
	if err != nil {
		err = c.fail(ctx, err) // before we count as finished, or our leaving would seem harmless
	}
	c.way, c.streaming, c.tuner = streamed, false, nil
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
		c.brief = !c.yielded
		return c.runInline(ctx, call, all.flags)
	case all.flags&noDirect == 0 && c.locate():
		return c.runTuned(ctx, call, (*comm).runDirect)
	case all.flags&noAttach == 0 && c.way >= attached:
		return c.runTuned(ctx, call, (*comm).moveAttached)
	default:
		return c.runTuned(ctx, call, (*comm).runStaged)
	}
}

func (c *comm) runDirect(ctx context.Context, call *driver.Call) (err error) {
	c.claimSlot()
	if call.Kind.Reduces() {
		err = c.reduceDirect(ctx, call)
	} else {
		err = c.pull(ctx, call)
	}
	if err != nil {
		return err
	}
	waited := c.yielded
	err = c.syncRound(ctx) // only then are this rank's buffers its own again
	c.claimSlot()          // for the next call
	c.brief = !waited && !c.yielded && bufferSize(call) <= maxInline
	return err
}

func (c *comm) runStaged(ctx context.Context, call *driver.Call) error {
	c.streaming = c.way != cached
	if call.Kind.Reduces() {
		return c.reduceStaged(ctx, call)
	}
	return c.moveStaged(ctx, call)
}

func bufferSize(call *driver.Call) int { return max(call.Send.Len(), call.Recv.Len()) }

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
		if !inlined || size == 0 {
			*s.places(), c.offered = where, where
		}
	}
	if inlined {
		mine |= c.offerInline(bytesAt(call.Send.UnsafePointer(), size))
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

// copyIn copies to a range of a buffer, unless the data is there already.
func copyIn(buffer unsafe.Pointer, s byteRange, from unsafe.Pointer, streamed bool) {
	if s.size > 0 && unsafe.Add(buffer, s.offset) != from {
		simd.Copy(unsafe.Add(buffer, s.offset), from, s.size, streamed)
	}
}

func bytesAt(start unsafe.Pointer, size int) []byte { return unsafe.Slice((*byte)(start), size) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }
