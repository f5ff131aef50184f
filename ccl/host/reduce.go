package host

import (
	"context"
	"math/bits"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/simd"
	"github.com/halyard/halyard/internal/base/sys"
)

// share returns the range of the input that a rank reduces for all. No two ranks
// write to one cache line.
func (c *comm) share(call *driver.Call, rank int) byteRange {
	size := call.Count * call.Type.Size()
	if call.Kind == driver.ReduceScatter {
		return byteRange{rank * size, size}
	}
	return byteRange{size: size}.step(rank, sys.RoundUp(ceilDiv(size, c.ranks), cacheLine))
}

// takeFactors follows the first round. The rank that reduces applies every rank's factor, so no input is copied or rounded.
func (c *comm) takeFactors(all terms) {
	c.preMultiplies = all.flags&hasFactor != 0
	for peer := 0; c.preMultiplies && peer < c.ranks; peer++ {
		c.factors[peer] = 1
		if s := c.posted(peer); s.factorRound == c.round {
			c.factors[peer] = s.factor
		}
	}
}

// fold reduces size bytes of c.sources into the targets, streaming to the first few.
func (c *comm) fold(call *driver.Call, targets []unsafe.Pointer, size, streamed int) {
	// The kernels number types and operators as the driver interface does.
	if count := size >> bits.TrailingZeros(uint(call.Type.Size())); c.preMultiplies {
		simd.WeightedSum(targets, c.sources, c.factors, count, simd.Type(call.Type))
	} else {
		simd.Reduce(targets, c.sources, count, simd.Type(call.Type), simd.Op(call.Op), streamed)
	}
	clear(targets)
	c.sources[c.rank] = nil // either may point into a Go slice
}

// reduceInline has each rank that wants a result work it out by itself.
func (c *comm) reduceInline(call *driver.Call) {
	offset := 0
	if call.Kind == driver.ReduceScatter {
		offset = c.share(call, c.rank).offset
	}
	for peer, input := range c.from {
		c.sources[peer] = unsafe.Add(input, offset)
	}
	c.fold(call, append(c.targets[:0], call.Recv.UnsafePointer()), call.Recv.Len(), 0)
}

// reduceDirect reads this rank's share of every input, and writes it to every output.
func (c *comm) reduceDirect(ctx context.Context, call *driver.Call) error {
	share := c.share(call, c.rank)
	return c.inSteps(ctx, share.size, func(offset, size int) {
		targets := c.targets[:0]
		for peer := range c.ranks {
			c.sources[peer] = unsafe.Add(c.from[peer], share.offset+offset)
			if c.to[peer] != nil && peer != c.rank {
				targets = append(targets, unsafe.Add(c.to[peer], share.offset+offset))
			}
		}
		streamed := 0
		if bufferSize(call) >= largeFrom && c.way != cached {
			streamed = len(targets) // but not our own, which the caller may find in this core's cache
		}
		if call.Kind == driver.ReduceScatter {
			targets = append(targets, unsafe.Add(call.Recv.UnsafePointer(), offset))
		} else if own := c.to[c.rank]; own != nil {
			targets = append(targets, unsafe.Add(own, share.offset+offset))
		}
		if c.streams(call) {
			streamed = len(targets)
		}
		c.fold(call, targets, size, streamed)
	})
}

// reduceStaged is a pipeline with one round for each piece of a share. In a rank's
// stage, the piece for each peer holds input for that peer to reduce, and its own
// piece holds the result of the round before.
func (c *comm) reduceStaged(ctx context.Context, call *driver.Call) error {
	send, recv := call.Send.UnsafePointer(), call.Recv.UnsafePointer()
	collects := recv != nil && call.Kind != driver.ReduceScatter
	rounds := ceilDiv(c.share(call, 0).size, c.piece)
	if call.Kind != driver.ReduceScatter {
		rounds++ // to hand out the last results
	}
	for n := range rounds {
		for peer := range c.ranks {
			if peer != c.rank {
				c.copyOut(c.toStage(peer*c.spacing(call)), send, c.share(call, peer).step(n, c.piece))
			}
		}
		if err := c.stagedRound(ctx); err != nil {
			return err
		}
		c.reducePiece(call, n)
		for peer := 0; peer < c.ranks && collects && n > 0; peer++ {
			if peer != c.rank {
				copyIn(recv, c.share(call, peer).step(n-1, c.piece), c.staged(peer, peer*c.piece), c.streams(call))
			}
		}
	}
	return nil
}

func (c *comm) reducePiece(call *driver.Call, n int) {
	piece := c.share(call, c.rank).step(n, c.piece)
	if piece.size == 0 {
		return
	}
	for peer := range c.ranks {
		c.sources[peer] = c.staged(peer, c.rank*c.spacing(call))
	}
	c.sources[c.rank] = unsafe.Add(call.Send.UnsafePointer(), piece.offset)

	// The kernel streams to the first targets, and aligns itself to the very first.
	targets, streamed := c.targets[:0], 0
	if call.Kind == driver.AllReduce || call.Kind == driver.Reduce && call.Peer != c.rank {
		targets = append(targets, c.toStage(c.rank*c.piece))
		if c.streamsToStage(piece.size) {
			streamed = 1
		}
	}
	if recv := call.Recv.UnsafePointer(); recv != nil {
		if call.Kind == driver.ReduceScatter {
			piece.offset = n * c.piece
		}
		targets = append(targets, unsafe.Add(recv, piece.offset))
		if c.streams(call) {
			streamed = len(targets)
		}
	}
	c.fold(call, targets, piece.size, streamed)
}
