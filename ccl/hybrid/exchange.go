package hybrid

import (
	"context"
	"slices"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// message is a send to, or a receive from, any rank.
type message struct {
	peer      int
	span      device.Span
	signature uint64
	outgoing  bool
}

// sendRecv runs the pending messages concurrently: by the island's library inside it, by p2p outside.
func (c *comm) sendRecv(ctx context.Context, channel uint64) error {
	if len(c.messages) == 0 {
		return nil
	}
	defer func() { clear(c.messages); c.messages = c.messages[:0] }()
	p := &c.slots[0]
	defer func(own uint64) { p.channel = own }(p.channel)
	p.channel = channel
	for _, m := range c.messages {
		switch {
		case c.island != nil && c.places[m.peer].island == c.ownIsland:
		case m.outgoing:
			p.postSend(m.peer, m.span, m.signature)
		default:
			p.postRecv(m.peer, m.span, m.signature)
		}
	}
	local := func(m message) bool { return c.places[m.peer].island == c.ownIsland && m.span.Len() > 0 }
	if c.island != nil && p.postErr == nil && slices.ContainsFunc(c.messages, local) {
		p.postErr = c.onIsland(ctx, func(g *ccl.Group) {
			for _, m := range c.messages {
				switch {
				case !local(m):
				case m.outgoing:
					g.Send(m.span, ccl.Uint8, c.places[m.peer].islandRank)
				default:
					g.Recv(m.span, ccl.Uint8, c.places[m.peer].islandRank)
				}
			}
		})
	}
	return p.complete(ctx)
}

func (c *comm) onIsland(ctx context.Context, record func(*ccl.Group)) error {
	if c.island == nil {
		return nil
	}
	if err := c.island.Group(ctx, nil, record); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return c.fromIsland(err)
	}
	return nil
}

// exchange is for the collectives in which each block has one destination. It goes in
// rounds, so that a rank whose output is its input can save what a round overwrites.
func (c *comm) exchange(ctx context.Context, call *driver.Call) error {
	scratch, signature := c.slots[0].scratch, c.slots[0].signature
	piece := max(scratch.Len()/c.ranks, 1)
	saves := call.Send.Overlaps(call.Recv) && (call.Kind == driver.AllToAll || call.Kind == driver.AllToAllV)
	from, to := c.blocks(call, c.rank)
	if from.Len() != to.Len() {
		return errs.New(errs.ErrInvalidArgument, "sends itself %d bytes, but expects %d", from.Len(), to.Len())
	}
	if err := c.copy(to, from); err != nil {
		return err
	}
	for offset := 0; ; offset += piece {
		for step := 1; step < c.ranks; step++ { // so that not all begin with the same peer
			peer := (c.rank + step) % c.ranks
			from, to := c.blocks(call, peer)
			// Only the two ends of a part know its length, so they compare that even if it is 0.
			compares := call.Kind == driver.AllToAllV && offset == 0
			sent, received := signature+uint64(from.Len()), signature+uint64(to.Len())
			from = clip(from, offset, piece)
			if from.Len() > 0 || compares {
				if saves {
					saved := scratch.Slice(peer*piece, from.Len())
					if err := c.copy(saved, from); err != nil {
						return err
					}
					from = saved
				}
				c.messages = append(c.messages, message{peer: peer, span: from, signature: sent, outgoing: true})
			}
			to = clip(to, offset, piece)
			if to.Len() > 0 || compares {
				c.messages = append(c.messages, message{peer: peer, span: to, signature: received})
			}
		}
		if len(c.messages) == 0 {
			return nil
		}
		if err := c.sendRecv(ctx, firstSlotChannel); err != nil {
			return err
		}
	}
}

// blocks returns what this rank sends to the peer, and where it receives from it.
func (c *comm) blocks(call *driver.Call, peer int) (from, to device.Span) {
	size, atRoot := call.Type.Size(), c.rank == call.Peer
	block := func(span device.Span) device.Span { return span.Slice(peer*call.Count*size, call.Count*size) }
	switch call.Kind {
	case driver.AllToAllV:
		sent, received := call.SendParts[peer], call.RecvParts[peer]
		return call.Send.Slice(sent.Offset*size, sent.Count*size), call.Recv.Slice(received.Offset*size, received.Count*size)
	case driver.AllToAll:
		return block(call.Send), block(call.Recv)
	case driver.Gather:
		if peer == call.Peer {
			from = call.Send
		}
		if atRoot {
			to = block(call.Recv)
		}
	default:
		if atRoot {
			from = block(call.Send)
		}
		if peer == call.Peer {
			to = call.Recv
		}
	}
	return from, to
}

// clip returns as much of the range as the span has.
func clip(span device.Span, offset, length int) device.Span {
	offset = min(offset, span.Len())
	return span.Slice(offset, min(length, span.Len()-offset))
}

// copy skips data that is in place already.
func (c *comm) copy(to, from device.Span) error {
	if to.Len() == 0 || to.Overlaps(from) {
		return nil
	}
	return c.device.Copy(to, from)
}
