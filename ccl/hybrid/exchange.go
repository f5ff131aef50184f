package hybrid

import (
	"math"
	"slices"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/hybrid/internal/network"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// fewestPeers is the least that a round of an exchange serves at once.
const fewestPeers = 8

// exchangeBlocks is for the collectives in which each block has one destination. Two ranks
// meet in the same round, so that one whose output is its input can save what the round overwrites.
func (c *comm) exchangeBlocks() {
	from, to := c.blocks(c.rank)
	if from.Len() != to.Len() && c.err == nil {
		c.err = errs.New(errs.ErrInvalidArgument, "sends itself %d bytes, but expects %d", from.Len(), to.Len())
	}
	// The island comes first, since its library may connect, which a closed gate would hold up.
	switch {
	case c.island == nil || c.call.Kind.Rooted() && c.places[c.call.Peer].island != c.ownIsland:
	case c.gpu == nil:
		c.exchangeInCPUIsland()
	default:
		c.exchangeInGPUIsland()
	}
	peers := min(max(c.chunkBytes()/max(c.call.Count*c.size, shortestSlice), fewestPeers), c.ranks)
	if c.call.Kind == driver.AllToAllV {
		peers = min(2*fewestPeers, c.ranks)
	}
	piece := c.chunkBytes() / peers &^ (largestElement - 1)
	if c.gpu == nil && !c.overwrites() { // nothing is staged, so no peer need wait for another
		peers, piece = c.ranks, math.MaxInt
	}
	for first := 0; first < c.ranks; first += peers {
		for offset := 0; c.err == nil && c.exchangeRound(extent{first, min(first+peers, c.ranks)}, offset, piece); {
			offset += piece
		}
	}
	c.copy(to, from)
}

func (c *comm) overwrites() bool { return !c.call.Kind.Rooted() && c.call.Send.Overlaps(c.call.Recv) }

// exchangeRound moves a piece of each block with the ranks whose sum with this one lies in the range. It reports whether any has more.
func (c *comm) exchangeRound(sums extent, offset, piece int) (more bool) {
	k := c.nextChunk()
	for sum := sums.from; sum < sums.to; sum++ {
		peer := (sum - c.rank + c.ranks) % c.ranks
		if c.places[peer].island == c.ownIsland {
			continue
		}
		from, to := c.blocks(peer)
		more = more || max(from.Len(), to.Len())-offset > piece
		for i, block := range [...]device.Span{from, to} {
			p := network.Part{
				Peer: peer, Channel: channelFor(block.Len()), Outgoing: i == 0, Continues: offset > 0, Direct: c.goesDirectly(block.Len()),
				Data: clip(block, offset, piece), Signature: c.signature, Length: block.Len(),
			}
			// Only the two ends of a part know its length, so they compare that even if it is 0, and on a channel that does not depend on it.
			compares := c.call.Kind == driver.AllToAllV && offset == 0
			if compares && p.Channel != network.Collectives {
				c.addPart(k, &network.Part{Peer: peer, Channel: network.Collectives, Outgoing: p.Outgoing, Signature: p.Signature, Length: p.Length}, false)
			}
			if p.Data.Len() > 0 || compares {
				c.addPart(k, &p, c.overwrites())
			}
		}
	}
	c.submit(k)
	return more
}

// addPart has the chunk's step move the part, by way of a stage where it must.
func (c *comm) addPart(k *chunk, p *network.Part, save bool) {
	switch {
	case !p.Outgoing:
		p.Data = c.incoming(k, p.Data, p.Direct)
	case save:
		p.Data = c.saved(k, p.Data, p.Direct)
	default:
		p.Data = c.outgoing(k, p.Data, p.Direct)
	}
	k.step.run, k.step.parts = (*team).exchange, append(k.step.parts, *p)
}

func (c *comm) exchangeInCPUIsland() {
	for i, peer := range c.islandRanks() {
		if peer != c.rank {
			c.sent[i], c.received[i] = c.parts(peer)
		}
	}
	call, send, recv := c.call, c.call.Send, c.call.Recv
	switch { // in place, a root's own block lies in its other buffer
	case call.Kind == driver.Gather && c.rank == call.Peer:
		send = device.Span{}
	case call.Kind == driver.Scatter && c.rank == call.Peer:
		recv = device.Span{}
	}
	c.onIsland(func(g *ccl.Group) { g.AllToAllV(send, c.sent, recv, c.received, call.Type) })
}

// exchangeInGPUIsland saves what it overwrites itself, for which the library would allocate. It goes
// in pieces even where nothing is saved, since only some ranks may work in place.
func (c *comm) exchangeInGPUIsland() {
	piece := c.chunkBytes() / len(c.islandRanks())
	for offset, more := 0, true; more && c.err == nil; offset += piece {
		more = false
		for i, peer := range c.islandRanks() {
			if from, to := c.blocks(peer); peer != c.rank {
				more = more || max(from.Len(), to.Len())-offset > piece
				from, to = clip(from, offset, piece), clip(to, offset, piece)
				if saved := c.scratch.Slice(i*piece, from.Len()); c.overwrites() {
					c.addCopy(saved, from)
					from = saved
				}
				c.messages = append(c.messages, message{peer, from, true, 0}, message{peer, to, false, 0})
			}
		}
		c.runIslandMessages()
		c.messages = emptied(c.messages)
	}
}

func (c *comm) runIslandMessages() {
	if !slices.ContainsFunc(c.messages, c.isForIsland) {
		return
	}
	c.onIsland(func(g *ccl.Group) {
		for _, m := range c.messages {
			switch {
			case !c.isForIsland(m):
			case m.outgoing:
				g.Send(m.span, ccl.Uint8, c.places[m.peer].islandRank)
			default:
				g.Recv(m.span, ccl.Uint8, c.places[m.peer].islandRank)
			}
		}
	})
}

func (c *comm) isForIsland(m message) bool {
	return c.island != nil && c.places[m.peer].island == c.ownIsland && m.span.Len() > 0
}

// blocks returns what this rank sends to the peer, and where it receives from it.
func (c *comm) blocks(peer int) (from, to device.Span) {
	sent, received := c.parts(peer)
	return c.call.Send.Slice(sent.Offset*c.size, sent.Count*c.size), c.call.Recv.Slice(received.Offset*c.size, received.Count*c.size)
}

// parts is blocks, in elements of the call's buffers.
func (c *comm) parts(peer int) (sent, received ccl.Part) {
	call := c.call
	block := ccl.Part{Offset: peer * call.Count, Count: call.Count}
	var own, ofRoot ccl.Part
	if peer == call.Peer {
		own.Count = call.Count
	}
	if c.rank == call.Peer {
		ofRoot = block
	}
	switch call.Kind {
	case driver.AllToAllV:
		return call.SendParts[peer], call.RecvParts[peer]
	case driver.AllToAll:
		return block, block
	case driver.Gather:
		return own, ofRoot
	default:
		return ofRoot, own
	}
}

// clip returns as much of the range as the span has.
func clip(span device.Span, offset, length int) device.Span {
	offset = min(offset, span.Len())
	return span.Slice(offset, min(length, span.Len()-offset))
}
