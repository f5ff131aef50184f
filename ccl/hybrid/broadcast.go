package hybrid

import (
	"context"
	"math/bits"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

var broadcasting = stages{(*pipelineSlot).broadcastInIsland, (*pipelineSlot).broadcastAcross, (*pipelineSlot).shareBroadcast}

// fromRoot returns how far this island comes after the root's.
func (p *pipelineSlot) fromRoot() int { return p.wrap(p.ownIsland - p.places[p.call.Peer].island) }

func (p *pipelineSlot) broadcastInIsland(ctx context.Context) error {
	if p.fromRoot() != 0 {
		return nil
	}
	from, to := device.Span{}, p.of(p.call.Recv, p.chunk)
	if p.rank == p.call.Peer {
		from = p.of(p.call.Send, p.chunk)
	}
	if p.island == nil {
		return p.copy(to, from)
	}
	return p.onIsland(ctx, func(g *ccl.Group) { g.Broadcast(from, to, p.call.Type, p.places[p.call.Peer].islandRank) })
}

// broadcastAcross uses a binomial tree, or a chain if there are enough chunks to fill one.
func (p *pipelineSlot) broadcastAcross(ctx context.Context) error {
	chunk, at := p.of(p.call.Recv, p.chunk), p.fromRoot()
	parent, nearest := 1, 1 // these and end are distances between islands
	end := min(2, len(p.islands)-at)
	if p.call.Recv.Len() < len(p.islands)*p.chunkSize() {
		nearest = 1 << bits.Len(uint(at))
		parent, end = nearest/2, len(p.islands)-at
	}
	if at > 0 {
		for _, segment := range p.segments {
			p.receive(p.ownerOf(segment, -parent), p.of(chunk, segment))
		}
		if err := p.complete(ctx); err != nil {
			return err
		}
	}
	for child := nearest; child < end; child *= 2 {
		for _, segment := range p.segments {
			p.send(p.ownerOf(segment, child), p.of(chunk, segment))
		}
	}
	return p.complete(ctx)
}

func (p *pipelineSlot) shareBroadcast(ctx context.Context) error {
	if p.fromRoot() == 0 {
		return nil
	}
	return p.shareSlices(ctx, p.of(p.call.Recv, p.chunk))
}

// In an all-gather, a chunk is the same range of every rank's block.
var gathering = stages{(*pipelineSlot).placeOwnBlock, (*pipelineSlot).gatherAcross, (*pipelineSlot).shareBlocks}

func (p *pipelineSlot) blockOf(rank int) device.Span {
	start := rank * p.call.Count
	return p.of(p.call.Recv, extent{start + p.chunk.from, start + p.chunk.to})
}

// forwarder returns the rank that forwards the origin's block in an island, counted from this one.
func (p *pipelineSlot) forwarder(origin, distance int) int {
	ranks := p.islands[p.wrap(p.ownIsland+distance)]
	if p.places[origin].island == p.wrap(p.ownIsland+distance) {
		return origin
	}
	return ranks[(p.places[origin].island+p.places[origin].islandRank)%len(ranks)]
}

func (p *pipelineSlot) placeOwnBlock(context.Context) error {
	return p.copy(p.blockOf(p.rank), p.of(p.call.Send, p.chunk))
}

// gatherAcross passes each island's blocks round the ring of islands.
func (p *pipelineSlot) gatherAcross(ctx context.Context) error {
	for step := range len(p.islands) - 1 {
		for _, origin := range p.islands[p.wrap(p.ownIsland-step-1)] {
			if p.forwarder(origin, 0) == p.rank {
				p.receive(p.forwarder(origin, -1), p.blockOf(origin))
			}
		}
		for _, origin := range p.islands[p.wrap(p.ownIsland-step)] {
			if p.forwarder(origin, 0) == p.rank {
				p.send(p.forwarder(origin, 1), p.blockOf(origin))
			}
		}
		if err := p.complete(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *pipelineSlot) shareBlocks(ctx context.Context) error {
	return p.onIsland(ctx, func(g *ccl.Group) {
		for origin := range p.ranks {
			g.Broadcast(p.blockOf(origin), p.blockOf(origin), p.call.Type, p.places[p.forwarder(origin, 0)].islandRank)
		}
	})
}
