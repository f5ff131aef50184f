package hybrid

import (
	"context"
	"math/bits"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
)

// isDelicate reports whether some island's library might give another answer than one machine does: by
// rounding or overflowing on the way, by ignoring a NaN, or by lacking the type or operator. All ranks agree on it.
func isDelicate(call *driver.Call) bool {
	return call.Op >= driver.Avg || call.Type == driver.Int16 || isShortFloat(call.Type) || call.Type.IsFloat() && (call.Op == driver.Max || call.Op == driver.Min)
}

// islandReduces reports whether this island's library reduces. Otherwise it hands each rail every rank's term.
// A GPU's library may round its sums, since all terms would take many times as long to reach the CPU.
func (c *comm) islandReduces() bool {
	switch call := c.call; {
	case !isDelicate(call):
		return true
	case call.Op >= driver.BitAnd || call.Type == driver.Int16 && call.Op != driver.Avg:
		return (call.Op < driver.BitAnd || c.islandHas(ccl.CapBitwise)) && (call.Type != driver.Int16 || c.islandHas(ccl.CapInt16))
	case call.Op == driver.Max || call.Op == driver.Min:
		return c.gpu == nil
	case call.Op == driver.Avg: // it scales each term, which is exact only by a power of two
		return c.gpu != nil && c.gpu.islandAverages && call.Type.IsFloat() && bits.OnesCount(uint(len(c.islandRanks()))) == 1
	default:
		return c.gpu != nil
	}
}

// longestSlice returns the most elements that a rail can take at once.
func (c *comm) longestSlice() int {
	if isDelicate(c.call) {
		return c.chunkBytes() / c.size / c.widest
	}
	return c.chunkBytes() / c.size
}

// collectTerms gives the chunk's step this rail's slice of the island's inputs.
func (c *comm) collectTerms(k *chunk, input device.Span) {
	call, s := c.call, &k.step
	s.reduction = reduction{dataType: call.Type, op: call.Op, count: c.slice(k, c.islandRank).len(), terms: 1, weight: 1}
	if c.island == nil {
		s.preMultiplies, s.factor = call.PreMultiplies, call.Factor
		s.in = c.outgoing(k, input, false)
		return
	}
	if call.PreMultiplies {
		input = c.preMultiplied(k, input)
	}
	reduces := c.islandReduces()
	if !reduces {
		s.terms = len(c.islandRanks())
	} else if call.Op == driver.Avg {
		s.weight = len(c.islandRanks())
	}
	terms := c.of(c.terms, extent{0, s.count * s.terms})
	c.onIsland(func(g *ccl.Group) {
		switch even := c.isEven(k); {
		case even && reduces:
			g.ReduceScatter(input, terms, call.Type, call.Op)
		case even:
			g.AllToAll(input, terms, call.Type)
		default:
			for rail := range k.rails {
				if slice := c.of(input, c.slice(k, rail)); slice.Len() > 0 && reduces {
					g.Reduce(slice, terms, call.Type, call.Op, rail)
				} else if slice.Len() > 0 {
					g.Gather(slice, terms, call.Type, rail)
				}
			}
		}
	})
	s.in = c.outgoing(k, terms, false)
}

// preMultiplied returns the input times this rank's factor, in the chunk's stage, which the step does not need yet.
// The CPU multiplies, so the island's library needs no such operator, and its ranks make the same call with or without one.
func (c *comm) preMultiplied(k *chunk, input device.Span) device.Span {
	products := k.hostStage.Slice(0, input.Len())
	t, factor := c.call.Type, c.call.Factor
	if c.gpu == nil {
		multiply(products, input, t, factor)
		return products
	}
	c.copy(products, input)
	if c.err == nil {
		c.err = c.stream.HostFunc(func(context.Context) error { multiply(products, products, t, factor); return nil })
	}
	return products
}

// reduce is AllReduce and Reduce.
func (c *comm) reduce() {
	call, root, rails := c.call, c.places[c.call.Peer], c.railsFor(c.call.Count)
	width := min(c.chunkBytes()/c.size, c.longestSlice()*rails)
	for from := 0; from < call.Count && c.err == nil; from += width {
		k := c.begin(from, width, rails)
		if from == 0 && call.Kind == driver.Reduce && c.config.Group.Machines() > 1 {
			k.confirms = true // the reduction has the island's calls come first
		}
		c.collectTerms(k, c.of(call.Send, k.elements))
		s, slice := &k.step, c.slice(k, c.islandRank)
		switch {
		case call.Kind == driver.AllReduce:
			s.run, k.finish = (*team).allReduce, (*comm).shareOutput
			s.out = c.incoming(k, c.of(c.of(call.Recv, k.elements), slice), false)
		case root.island == c.ownIsland:
			k.finish = (*comm).collectAtRoot
			s.out = c.incoming(k, c.of(c.resultOf(k), slice), false)
			fallthrough
		default:
			s.run, s.root = (*team).reduce, root.island
			s.pattern = c.patternFor(k, width)
		}
		if c.islandRank >= rails {
			s.run = nil
		}
		c.submit(k)
	}
}

// resultOf returns where a rank of the root's island puts its slice of a Reduce.
func (c *comm) resultOf(k *chunk) device.Span {
	if c.rank == c.call.Peer {
		return c.of(c.call.Recv, k.elements)
	}
	return c.of(c.scratch, extent{0, k.elements.len()})
}

func (c *comm) collectAtRoot(k *chunk) {
	if k.rails > 1 || c.places[c.call.Peer].islandRank != 0 {
		c.shareSlices(k, c.resultOf(k))
	}
}

func (c *comm) reduceScatter() {
	call, width := c.call, min(c.chunkBytes()/c.size/c.ranks, c.longestSlice()/c.longestRail())
	for from := 0; from < call.Count && c.err == nil; from += width {
		k := c.beginByRank(from, width)
		s, input := &k.step, call.Send
		switch {
		case c.widest == 1 && k.elements.len() == call.Count:
		case c.isInPlace() && !isDelicate(call) && !call.PreMultiplies:
			input, s.stride = c.of(call.Send, extent{from, call.Count * c.ranks}), call.Count
		default:
			input = c.pack(k)
		}
		c.collectTerms(k, input)
		if c.islandRank < c.narrowest {
			output := c.of(call.Recv, k.elements)
			if c.ownPlaces().len() > 1 {
				output = c.packed(k, c.ownPlaces())
			}
			s.run, s.width = (*team).reduceScatter, k.elements.len()
			s.out = c.incoming(k, output, false)
		}
		k.finish = (*comm).handOut
		c.submit(k)
	}
}

func (c *comm) pack(k *chunk) device.Span {
	for at, rank := range c.byRail {
		c.addCopy(c.packed(k, extent{at, at + 1}), c.pieceOf(k, c.call.Send, rank))
	}
	c.flushCopies()
	return c.packed(k, extent{0, c.ranks})
}

// handOut has each rail that also serves other ranks share their pieces.
func (c *comm) handOut(k *chunk) {
	if len(c.islandRanks()) == c.narrowest {
		return
	}
	c.onIsland(func(g *ccl.Group) {
		for rail := range c.narrowest {
			if places := c.pieces(rail, c.ownIsland, c.ownIsland+1); places.len() > 1 {
				g.Broadcast(c.packed(k, places), c.packed(k, places), c.call.Type, rail)
			}
		}
	})
	if places := c.pieces(c.islandRank%c.narrowest, c.ownIsland, c.ownIsland+1); places.len() > 1 {
		at := places.from + c.islandRank/c.narrowest
		c.copy(c.of(c.call.Recv, k.elements), c.packed(k, extent{at, at + 1}))
	}
}
