package host

import (
	"context"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/simd"
)

// A block of up to fewStages bytes goes in shorter pieces, since its receivers sit idle for the first.
const fewStages = 4 * stageSize

// perPeer reports whether a sender has different data for each receiver.
func perPeer(call *driver.Call) bool {
	return call.Kind == driver.Scatter || call.Kind == driver.AllToAll || call.Kind == driver.AllToAllV
}

func partOf(call *driver.Call, part driver.Part) byteRange {
	return byteRange{part.Offset * call.Type.Size(), part.Count * call.Type.Size()}
}

func blockOf(call *driver.Call, index int) byteRange {
	return partOf(call, driver.Part{Offset: index * call.Count, Count: call.Count})
}

// outgoing returns the range of this rank's input that is for the peer.
func outgoing(call *driver.Call, peer int) byteRange {
	switch {
	case call.Send.Len() == 0:
		return byteRange{}
	case call.Kind == driver.AllToAllV:
		return partOf(call, call.SendParts[peer])
	case perPeer(call):
		return blockOf(call, peer)
	default:
		return blockOf(call, 0)
	}
}

// incoming returns the range of this rank's output that comes from the peer.
func incoming(call *driver.Call, peer int) byteRange {
	fromRoot := call.Kind == driver.Broadcast || call.Kind == driver.Scatter
	switch {
	case call.Recv.Len() == 0 || fromRoot && peer != call.Peer:
		return byteRange{}
	case fromRoot:
		return blockOf(call, 0)
	case call.Kind == driver.AllToAllV:
		return partOf(call, call.RecvParts[peer])
	default:
		return blockOf(call, peer)
	}
}

// sourceOffset returns where in the peer's input its data for this rank begins.
func (c *comm) sourceOffset(call *driver.Call, peer int) int {
	switch {
	case call.Kind == driver.AllToAllV:
		return c.partsOf(peer).sent[c.rank].offset
	case perPeer(call):
		return blockOf(call, c.rank).offset
	default:
		return 0
	}
}

func exchangesInPlace(call *driver.Call) bool {
	return (call.Kind == driver.AllToAll || call.Kind == driver.AllToAllV) && call.Send.Overlaps(call.Recv)
}

// pull copies this rank's output out of the inputs at c.from.
func (c *comm) pull(ctx context.Context, call *driver.Call) error {
	for i := range c.ranks {
		peer := (c.rank + i) % c.ranks // so that not all read from one rank at once
		in := incoming(call, peer)
		if in.size == 0 {
			continue
		}
		source := c.from[peer]
		if peer == c.rank {
			source = call.Send.UnsafePointer()
		}
		source = unsafe.Add(source, c.sourceOffset(call, peer))
		err := c.inSteps(ctx, in.size, func(offset, size int) {
			copyIn(call.Recv.UnsafePointer(), byteRange{in.offset + offset, size}, unsafe.Add(source, offset), c.streams(call))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// moveStaged passes the nth piece of every block in the nth round. Each piece is
// staged before its place is written, so an all-to-all works in place.
func (c *comm) moveStaged(ctx context.Context, call *driver.Call) error {
	recv := call.Recv.UnsafePointer()
	longest := c.longestBlock(call)
	piece, spacing := stageSize, 0
	if perPeer(call) {
		piece, spacing = c.piece, c.spacing(call)
	} else if longest <= fewStages {
		piece = stageSize / 4
	}
	for n := range ceilDiv(longest, piece) {
		c.spreadPiece(call, n, piece, spacing)
		if err := c.stagedRound(ctx); err != nil {
			return err
		}
		for peer := range c.ranks {
			if peer != c.rank {
				copyIn(recv, incoming(call, peer).step(n, piece), c.staged(peer, c.rank*spacing), c.streams(call))
			}
		}
	}
	return nil
}

// spreadPiece copies the nth piece of this rank's input to its stage, and to its own output.
func (c *comm) spreadPiece(call *driver.Call, n, piece, spacing int) {
	send, recv := call.Send.UnsafePointer(), call.Recv.UnsafePointer()
	own := incoming(call, c.rank).step(n, piece)
	var source unsafe.Pointer
	if own.size > 0 {
		source = unsafe.Add(send, outgoing(call, c.rank).step(n, piece).offset)
	}
	alsoStaged := c.ranks > 1 && !perPeer(call)
	if alsoStaged && c.streamsToStage(own.size) && !c.streams(call) && unsafe.Add(recv, own.offset) != source {
		simd.CopyTwice(c.toStage(0), unsafe.Add(recv, own.offset), source, own.size)
		return
	}
	for peer := range c.ranks {
		// Data that is the same for all is staged once.
		if peer != c.rank && (spacing > 0 || peer == (c.rank+1)%c.ranks) {
			c.copyOut(c.toStage(peer*spacing), send, outgoing(call, peer).step(n, piece))
		}
	}
	copyIn(recv, own, source, c.streams(call))
}

func (c *comm) longestBlock(call *driver.Call) (size int) {
	if call.Kind != driver.AllToAllV {
		return blockOf(call, 0).size
	}
	for peer := range c.ranks {
		size = max(size, c.partsOf(peer).longest)
	}
	return size
}

// parts is what a rank shows in the first round of an AllToAllV.
type parts struct {
	longest int // of those it sends or expects
	sent    [maxRanks]byteRange
}

func (c *comm) partsOf(rank int) *parts { return &c.posted(rank).parts }

func (c *comm) offerParts(call *driver.Call) {
	mine, longest := &c.next().parts, 0
	for peer := range c.ranks {
		mine.sent[peer] = outgoing(call, peer)
		longest = max(longest, mine.sent[peer].size, incoming(call, peer).size)
	}
	mine.longest = longest
}

func (c *comm) agreeOnParts(call *driver.Call) error {
	for peer, part := range call.RecvParts {
		if sent := c.partsOf(peer).sent[c.rank].size / call.Type.Size(); sent != part.Count {
			return errs.New(errs.ErrInvalidArgument, "expects %d elements from rank %d, which sends %d", part.Count, peer, sent)
		}
	}
	return nil
}
