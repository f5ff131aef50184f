package hybrid

import (
	"context"
	"math/bits"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

var broadcasting = stages{(*lane).broadcastAtHome, (*lane).broadcastAcross, (*lane).shareBroadcast}

// fromRoot returns how far this island comes after the root's.
func (l *lane) fromRoot() int { return l.wrap(l.home - l.places[l.call.Peer].island) }

func (l *lane) broadcastAtHome(ctx context.Context) error {
	if l.fromRoot() != 0 {
		return nil
	}
	from, to := device.Span{}, l.of(l.call.Recv, l.chunk)
	if l.rank == l.call.Peer {
		from = l.of(l.call.Send, l.chunk)
	}
	if l.island == nil {
		return l.copy(to, from)
	}
	return l.onIsland(ctx, func(g *ccl.Group) { g.Broadcast(from, to, l.call.Type, l.places[l.call.Peer].seat) })
}

// broadcastAcross takes a binomial tree, or a chain if there are chunks enough to fill one.
func (l *lane) broadcastAcross(ctx context.Context) error {
	chunk, at := l.of(l.call.Recv, l.chunk), l.fromRoot()
	parent, nearest, end := 1, 1, min(2, len(l.islands)-at) // as distances
	if l.call.Recv.Len() < len(l.islands)*l.chunkSize() {
		nearest = 1 << bits.Len(uint(at))
		parent, end = nearest/2, len(l.islands)-at
	}
	if at > 0 {
		for _, segment := range l.segments {
			l.receive(l.ownerOf(segment, -parent), l.of(chunk, segment))
		}
		if err := l.complete(ctx); err != nil {
			return err
		}
	}
	for child := nearest; child < end; child *= 2 {
		for _, segment := range l.segments {
			l.send(l.ownerOf(segment, child), l.of(chunk, segment))
		}
	}
	return l.complete(ctx)
}

func (l *lane) shareBroadcast(ctx context.Context) error {
	if l.fromRoot() == 0 {
		return nil
	}
	return l.shareSlices(ctx, l.of(l.call.Recv, l.chunk))
}

// In an all-gather, a chunk is the same range of every rank's block.
var gathering = stages{(*lane).placeOwnBlock, (*lane).gatherAcross, (*lane).shareBlocks}

func (l *lane) blockOf(rank int) device.Span {
	start := rank * l.call.Count
	return l.of(l.call.Recv, extent{start + l.chunk.from, start + l.chunk.to})
}

// carrier returns the rank that takes another's block through an island, counted from this one.
func (l *lane) carrier(origin, away int) int {
	ranks := l.islands[l.wrap(l.home+away)]
	if l.places[origin].island == l.wrap(l.home+away) {
		return origin
	}
	return ranks[(l.places[origin].island+l.places[origin].seat)%len(ranks)]
}

func (l *lane) placeOwnBlock(context.Context) error {
	return l.copy(l.blockOf(l.rank), l.of(l.call.Send, l.chunk))
}

// gatherAcross passes each island's blocks round the ring of islands.
func (l *lane) gatherAcross(ctx context.Context) error {
	for step := range len(l.islands) - 1 {
		for _, origin := range l.islands[l.wrap(l.home-step-1)] {
			if l.carrier(origin, 0) == l.rank {
				l.receive(l.carrier(origin, -1), l.blockOf(origin))
			}
		}
		for _, origin := range l.islands[l.wrap(l.home-step)] {
			if l.carrier(origin, 0) == l.rank {
				l.send(l.carrier(origin, 1), l.blockOf(origin))
			}
		}
		if err := l.complete(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) shareBlocks(ctx context.Context) error {
	return l.onIsland(ctx, func(g *ccl.Group) {
		for origin := range l.ranks {
			g.Broadcast(l.blockOf(origin), l.blockOf(origin), l.call.Type, l.places[l.carrier(origin, 0)].seat)
		}
	})
}
