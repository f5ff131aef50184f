package hybrid

import (
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/hybrid/internal/network"
)

// barrier is an all-gather of nothing.
func (c *comm) barrier() {
	k := c.nextChunk()
	c.confirm(k)
	if c.islandRank == 0 {
		k.step.run, k.step.first = (*team).broadcast, true
	}
	c.submit(k)
}

func (c *comm) barrierBetweenMachines() {
	if c.config.Group.Machines() > 1 {
		c.barrier()
	}
}

func (c *comm) broadcast() {
	call, root := c.call, c.places[c.call.Peer]
	width, rails := c.chunkBytes()/c.size, c.railsFor(call.Count)
	for from := 0; from < call.Count && c.err == nil; from += width {
		k := c.begin(from, width, rails)
		if from == 0 && c.config.Group.Machines() > 1 {
			c.confirm(k)
		}
		output, slice := c.of(call.Recv, k.elements), c.slice(k, c.islandRank)
		s := &k.step
		s.root, s.pattern = root.island, c.patternFor(k, width)
		shortest := k.elements.len() / rails * c.size
		s.direct = c.goesDirectly(shortest) && (s.pattern != scattered || shortest/len(c.islands) >= network.ShortestOnDevice)
		switch {
		case root.island != c.ownIsland:
			s.out, k.finish = c.incoming(k, c.of(output, slice), s.direct), (*comm).shareOutput
		case c.island == nil: // the others need not wait for our own copy
			input := c.of(call.Send, k.elements)
			s.out, k.finish = c.outgoing(k, input, s.direct), (*comm).copyInput
		default:
			input := output
			if c.rank == call.Peer {
				input = c.of(call.Send, k.elements)
			}
			c.onIsland(func(g *ccl.Group) { g.Broadcast(input, output, call.Type, root.islandRank) })
			s.out = c.outgoing(k, c.of(output, slice), s.direct)
		}
		if c.islandRank < rails {
			s.run = (*team).broadcast
		}
		c.submit(k)
	}
}

func (c *comm) shareOutput(k *chunk) { c.shareSlices(k, c.of(c.call.Recv, k.elements)) }

func (c *comm) copyInput(k *chunk) {
	c.copy(c.of(c.call.Recv, k.elements), c.of(c.call.Send, k.elements))
}

func (c *comm) allGather() {
	call, width := c.call, c.chunkBytes()/c.size/c.ranks
	for from := 0; from < call.Count && c.err == nil; from += width {
		k := c.beginByRank(from, width)
		own, s := c.of(call.Send, k.elements), &k.step
		s.width = own.Len()
		s.direct = s.width >= network.ShortestOnDevice && c.goesDirectly(s.width*len(c.islands))
		if c.isInPlace() {
			s.run, s.stride = (*team).allGather, call.Count*c.size
			s.out = c.of(call.Recv, extent{from, call.Count * c.ranks})
			c.copy(c.pieceOf(k, call.Recv, c.rank), own)
			c.submit(k)
			continue
		}
		if ranks := len(c.islandRanks()); ranks > c.narrowest { // the rails need the pieces of those that they serve
			c.onIsland(func(g *ccl.Group) { g.AllGather(own, c.terms.Slice(0, ranks*s.width), call.Type) })
		}
		if c.islandRank < c.narrowest {
			places, rail := c.ownPlaces(), c.pieces(c.islandRank, 0, len(c.islands))
			s.run, s.out = (*team).allGather, c.incoming(k, c.packed(k, rail), s.direct)
			at := places.from - rail.from
			c.addCopy(extent{at, at + 1}.in(s.out, s.width), own)
			for i := 1; i < places.len(); i++ {
				served := c.islandRank + i*c.narrowest
				c.addCopy(extent{at + i, at + i + 1}.in(s.out, s.width), extent{served, served + 1}.in(c.terms, s.width))
			}
		}
		k.finish = (*comm).unpack
		c.submit(k)
	}
}

func (c *comm) unpack(k *chunk) {
	c.shareSlices(k, c.packed(k, extent{0, c.ranks}))
	for at, rank := range c.byRail {
		if rank != c.rank || !c.call.Send.Overlaps(c.call.Recv) {
			c.addCopy(c.pieceOf(k, c.call.Recv, rank), c.packed(k, extent{at, at + 1}))
		}
	}
	c.flushCopies()
}
