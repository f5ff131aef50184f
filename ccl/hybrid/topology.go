package hybrid

import (
	"context"
	"fmt"
	"math/bits"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/job"
)

// A chunk gives each rail about blockBytes for each island, which stays in a core's cache.
const (
	blockBytes    = 256 << 10
	smallestChunk = 1 << 20
	largestChunk  = 4 << 20
	// largestElement is the size of the largest data type.
	largestElement = 8
)

// topology is which ranks form which islands. Islands are in order of their lowest ranks.
//
// The first ranks of each island, as many as the narrowest has, are each on a rail, which carries a
// slice of a collective's data between islands. The ranks of one rail work as a team.
type topology struct {
	islands           [][]int
	places            []place // by rank
	ownIsland         int     // this rank's island
	islandRank        int     // its rank in that island
	narrowest, widest int
	isWide            bool // this rank's island spans machines

	// Where each rank has a piece of a collective, the pieces lie in the order of byRail: by rail, and
	// then by island. Rail l has island i's from starts[l*len(islands)+i] on.
	byRail, starts []int
	// distances halves the number of islands, rounding up, down to 1.
	distances []int
	rounds    []round
}

// round is one of a reduce-scatter. All its numbers are distances from this island.
type round struct {
	// The passed blocks go to one teammate, and terms of the reduced ones come from one.
	to, from        int
	passed, reduced extent
}

// planRounds takes ⌈log₂ n⌉ rounds among any n islands, and passes on n-1 blocks, which is the least of
// both. Each passes on the far half of the blocks that it holds (J. L. Träff, 2024, arXiv:2410.14234).
// A power of two takes recursive halving instead, in which a round waits for one teammate and not two.
func (g *topology) planRounds() {
	held := len(g.islands)
	halves := bits.OnesCount(uint(held)) == 1
	for _, kept := range g.distances {
		r := round{kept, -kept, extent{kept, held}, extent{0, held - kept}}
		if halves {
			partner, first := (g.ownIsland^kept)-g.ownIsland, -(g.ownIsland % kept)
			r = round{partner, partner, extent{first + partner, first + partner + kept}, extent{first, first + kept}}
		}
		g.rounds, held = append(g.rounds, r), kept
	}
}

type place struct{ island, islandRank int }

func findIslands(ctx context.Context, config driver.Config) (topology, error) {
	name, err := islandName(config)
	names, err := config.Group.Exchange(ctx, "hybrid: islands", job.Parcel{Data: []byte(name)}, err)
	if err != nil {
		return topology{}, err
	}
	g, numbers := topology{places: make([]place, len(names))}, map[string]int{}
	for rank, name := range names {
		island, known := numbers[string(name.Data)]
		if !known {
			island = len(g.islands)
			if len(name.Data) > 0 {
				numbers[string(name.Data)] = island
			}
			g.islands = append(g.islands, nil)
		}
		g.places[rank] = place{island, len(g.islands[island])}
		g.islands[island] = append(g.islands[island], rank)
		g.widest = max(g.widest, len(g.islands[island]))
	}
	own := g.places[config.Group.Rank()]
	g.ownIsland, g.islandRank = own.island, own.islandRank
	g.isWide = slices.ContainsFunc(g.islandRanks(), func(rank int) bool {
		return config.Group.Machine(rank) != config.Group.Machine(config.Group.Rank())
	})
	g.formTeams()
	g.planRounds()
	return g, nil
}

func (g *topology) formTeams() {
	g.narrowest = g.widest
	for _, ranks := range g.islands {
		g.narrowest = min(g.narrowest, len(ranks))
	}
	for rail := range g.narrowest {
		for _, ranks := range g.islands {
			g.starts = append(g.starts, len(g.byRail))
			for i := rail; i < len(ranks); i += g.narrowest {
				g.byRail = append(g.byRail, ranks[i])
			}
		}
	}
	g.starts = append(g.starts, len(g.byRail))
	for distance := len(g.islands); distance > 1; {
		distance = (distance + 1) / 2
		g.distances = append(g.distances, distance)
	}
}

// islandName is equal for ranks that one library can serve, and empty for a rank on its own.
func islandName(config driver.Config) (string, error) {
	if config.Native == nil || netconn.TakesAll(config.Transport) {
		return "", nil
	}
	library, err := config.Native.Probe()
	if library.SpansMachines {
		return config.Native.Name(), err
	}
	return fmt.Sprintf("%s on %d", config.Native.Name(), config.Group.Machine(config.Group.Rank())), err
}

func (g *topology) islandRanks() []int { return g.islands[g.ownIsland] }

// wrap brings any number into the range of islands.
func (g *topology) wrap(island int) int {
	return (island%len(g.islands) + len(g.islands)) % len(g.islands)
}

// teammate returns the rank of this rail in the island that comes that far after this one.
func (g *topology) teammate(distance int) int {
	return g.islands[g.wrap(g.ownIsland+distance)][g.islandRank]
}

// areNeighbours reports whether two ranks exchange slices of large collectives.
func (g *topology) areNeighbours(a, b int) bool {
	x, y := g.places[a], g.places[b]
	return x.islandRank == y.islandRank && x.islandRank < g.narrowest &&
		(slices.Contains(g.distances, g.wrap(x.island-y.island)) || slices.Contains(g.distances, g.wrap(y.island-x.island)))
}

// pieces returns which places of byRail a rail has for the islands from..to.
func (g *topology) pieces(rail, from, to int) extent {
	return extent{g.starts[rail*len(g.islands)+from], g.starts[rail*len(g.islands)+to]}
}

// longestRail returns the most pieces that a rail has.
func (g *topology) longestRail() int { return g.pieces(0, 0, len(g.islands)).len() }

// chunkBytes is the size of the buffers that data passes through. It has room for an element of each of a rail's pieces from each rank of an island.
func (g *topology) chunkBytes() int {
	usual := min(max(blockBytes*len(g.islands)*g.narrowest, smallestChunk), largestChunk)
	return max(usual, max(g.widest*g.longestRail(), len(g.places))*largestElement)
}

// extent is a range of elements.
type extent struct{ from, to int }

func (e extent) len() int { return e.to - e.from }

// part returns the ith of n nearly equal parts.
func (e extent) part(i, n int) extent { return extent{e.from + e.len()*i/n, e.from + e.len()*(i+1)/n} }

func (e extent) times(factor int) extent { return extent{e.from * factor, e.to * factor} }

// in returns that range of a span whose elements have the size.
func (e extent) in(span device.Span, size int) device.Span {
	return span.Slice(e.from*size, e.len()*size)
}
