package host

import (
	"context"
	"math/bits"
	"time"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/simd"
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
	// tunedSizes is the number of doublings from there to streamedFrom.
	tunedSizes = 6
	// directStep is how much is done on the direct route between two checks for failure.
	directStep = 16 << 20
)

// route is a set of ways that data can take. The staged one is always open.
type route uint8

const (
	routeInline route = 1 << iota
	routeDirect
)

// signature is what must be equal on all ranks. It is packed into whole words, which
// stay in registers.
type signature struct {
	what  uint64 // from the low byte up: kind, type, operator, and the root
	count int
}

func signatureOf(call *driver.Call) signature {
	asked := call.Asked()
	return signature{uint64(asked.Kind) | uint64(asked.Type)<<8 | uint64(asked.Op)<<16 | uint64(call.Peer)<<24, call.Count}
}

func (c *comm) collective(ctx context.Context, call *driver.Call) error {
	progress := &c.area(c.rank).progress
	c.progress++
	progress.Store(c.progress)
	err := c.runCollective(ctx, call)
	if err != nil {
		err = c.fail(ctx, err) // before we count as finished, or our leaving would seem harmless
	}
	c.from[c.rank] = nil // it may point into a Go slice
	c.throughCache = false
	if c.inUse.Load() != nil {
		c.inUse.Store(nil)
	}
	c.progress++
	progress.Store(c.progress)
	return err
}

func (c *comm) runCollective(ctx context.Context, call *driver.Call) error {
	called := signatureOf(call)
	mine := c.offer(call, called)
	if err := c.syncRound(ctx); err != nil {
		return err
	}
	routes, err := c.agree(call, called, mine)
	switch {
	case err != nil:
		return err
	case routes&routeInline != 0:
		c.brief = !c.yielded && bufferSize(call) <= maxBrief
		for peer := range c.ranks {
			c.from[peer] = unsafe.Pointer(&c.posted(peer).inline)
		}
		c.from[c.rank] = call.Send.UnsafePointer()
		if call.Kind.Reduces() {
			c.reduceInline(call)
			return nil
		}
		return c.pull(ctx, call)
	case routes&routeDirect != 0 && c.locate():
		return c.runTuned(ctx, call, mine, (*comm).runDirect)
	default:
		return c.runTuned(ctx, call, mine, (*comm).runStaged)
	}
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
func (c *comm) runTuned(ctx context.Context, call *driver.Call, offered route, run func(*comm, context.Context, *driver.Call) error) error {
	t := c.tunerFor(call, offered)
	if t == nil {
		c.throughCache = c.rank != 0 && c.posted(0).cached // rank 0 does not read its slot back
		return run(c, ctx, call)
	}
	c.throughCache = t.nextCached()
	began := time.Now()
	err := run(c, ctx, call)
	t.record(float64(time.Since(began)) / float64(bufferSize(call)))
	return err
}

func bufferSize(call *driver.Call) int { return max(call.Send.Len(), call.Recv.Len()) }

// tunerFor returns nil unless this rank chooses for all, and the choice is in doubt.
func (c *comm) tunerFor(call *driver.Call, offered route) *tuner {
	size := bufferSize(call)
	if c.rank != 0 || size < tunedFrom || size >= streamedFrom || c.streams(call) {
		return nil
	}
	return &c.tuners[offered/routeDirect][call.Kind][bits.Len(uint(size/tunedFrom))-1]
}

// streamsToStage reports whether a piece of that size bypasses the cache.
func (c *comm) streamsToStage(size int) bool { return size >= streamedStage && !c.throughCache }

// offer fills the first round's slot with the call and the routes that suit this rank.
// It is never read back here: that would fetch its line again from the rank that took it.
func (c *comm) offer(call *driver.Call, called signature) (routes route) {
	s, size := c.next(), call.Send.Len()
	inlined := size <= c.inlineLimit
	if call.Kind == driver.AllToAllV {
		inlined = false // a second round tells every rank of a mismatch that only one can see
		c.offerParts(call)
	}
	// A rank with no input does not know the size of the others', and keeps both routes open.
	if !inlined || size > maxInlineInWindow && !c.contended || size == 0 && call.Count > 0 {
		if where, ok := c.placesOf(call); ok {
			*s.places(), c.offered = where, where
			routes = routeDirect
			inlined = inlined && size == 0
		}
	}
	if inlined {
		routes |= routeInline
		copy(s.inline[:size], unsafe.Slice((*byte)(call.Send.UnsafePointer()), size))
	}
	t := c.tunerFor(call, routes)
	s.signature = called
	s.routes, s.hasFactor = routes, call.PreMultiplies
	if call.PreMultiplies {
		s.factor = call.Factor
	}
	s.cached = t != nil && t.nextCached()
	c.saidContended = c.policy.Contended()
	s.contended = c.saidContended
	return routes
}

// agree checks that all ranks make the same call, and returns the routes that suit all.
func (c *comm) agree(call *driver.Call, mine signature, routes route) (route, error) {
	c.contended, c.preMultiplies = c.saidContended, call.PreMultiplies
	for peer := range c.ranks {
		if peer == c.rank {
			continue
		}
		s := c.posted(peer)
		if s.signature != mine {
			return 0, recorder.ErrDiffers
		}
		routes, c.contended = routes&s.routes, c.contended || s.contended
		c.preMultiplies = c.preMultiplies || s.hasFactor
	}
	if c.preMultiplies {
		c.collectFactors()
	}
	if call.Kind == driver.AllToAllV {
		return routes, c.agreeOnParts(call)
	}
	return routes, nil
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
