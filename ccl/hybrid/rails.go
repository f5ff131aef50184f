package hybrid

import (
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

// shortestSlice is the fewest bytes that are worth a rail of their own.
const shortestSlice = 16 << 10

// railsFor returns how many rails carry a call whose elements are not divided by rank.
func (c *comm) railsFor(count int) int {
	if count*c.size < c.narrowest*shortestSlice {
		return 1
	}
	return c.narrowest
}

// begin returns the chunk that starts at an element, and has at most width of them.
func (c *comm) begin(from, width, rails int) *chunk {
	k := c.nextChunk()
	k.elements, k.rails = extent{from, min(from+width, c.call.Count)}, rails
	k.step.first, k.step.channel = from == 0, channelFor(k.elements.len()*c.size/rails)
	return k
}

// beginByRank is begin for a chunk that has that range of each rank's block.
func (c *comm) beginByRank(from, width int) *chunk {
	k := c.begin(from, width, c.narrowest)
	k.byRank, k.step.channel = true, channelFor(k.elements.len()*c.size*len(c.islands))
	return k
}

// slice returns the range of a chunk that a rank of this island carries. Where the chunk has a piece
// for each rank, it counts in the order of byRail.
func (c *comm) slice(k *chunk, islandRank int) extent {
	switch {
	case islandRank >= k.rails:
		return extent{}
	case k.byRank:
		return c.pieces(islandRank, 0, len(c.islands)).times(k.elements.len())
	default:
		return extent{0, k.elements.len()}.part(islandRank, k.rails)
	}
}

// isEven reports whether all ranks of this island carry equally much, so that one collective serves them all.
func (c *comm) isEven(k *chunk) bool {
	if k.rails != len(c.islandRanks()) {
		return false
	}
	for rail := range k.rails {
		if c.slice(k, rail).len() != c.slice(k, 0).len() {
			return false
		}
	}
	return true
}

// shareSlices gives every rank of the island all slices of the chunk.
func (c *comm) shareSlices(k *chunk, whole device.Span) {
	c.onIsland(func(g *ccl.Group) {
		if c.isEven(k) {
			g.AllGather(c.of(whole, c.slice(k, c.islandRank)), whole, c.call.Type)
			return
		}
		for rail := range k.rails {
			if slice := c.of(whole, c.slice(k, rail)); slice.Len() > 0 {
				g.Broadcast(slice, slice, c.call.Type, rail)
			}
		}
	})
}

// pieceOf returns a rank's elements of the chunk, in a buffer that has a block for each rank.
func (c *comm) pieceOf(k *chunk, blocks device.Span, rank int) device.Span {
	return c.of(blocks, extent{rank*c.call.Count + k.elements.from, rank*c.call.Count + k.elements.to})
}

// packed returns the pieces of the chunk that lie in a range of places in scratch.
func (c *comm) packed(k *chunk, places extent) device.Span {
	return c.of(c.scratch, places.times(k.elements.len()))
}

// ownPlaces returns those of the ranks that this one serves: itself, and any of its island beyond the rails.
func (c *comm) ownPlaces() extent { return c.pieces(c.islandRank, c.ownIsland, c.ownIsland+1) }

// isInPlace reports whether steps can work on the user's buffer of blocks as it lies.
func (c *comm) isInPlace() bool { return c.gpu == nil && c.widest == 1 }
