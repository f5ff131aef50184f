package hybrid

import (
	"context"
	"fmt"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/job"
)

// A chunk gives each rank of the widest island about chunkPerRank to send in each step of a ring.
const (
	chunkPerRank = 512 << 10
	largestChunk = 4 << 20
	// largestElement is what a slice may be longer by than its exact share.
	largestElement = 8
)

// topology is which ranks form which islands. Islands are in order of their lowest ranks.
type topology struct {
	islands    [][]int
	places     []place // by rank
	ownIsland  int     // this rank's island
	islandRank int     // its rank in that island
	widest     int     // the size of the largest island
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
	return g, nil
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

func (g *topology) chunkSize() int { return min(chunkPerRank*len(g.islands)*g.widest, largestChunk) }

func (g *topology) longestSlice() int { return g.chunkSize()/len(g.islandRanks()) + largestElement }

// extent is a range of elements.
type extent struct{ from, to int }

func (e extent) len() int { return e.to - e.from }

// part returns the ith of n nearly equal parts.
func (e extent) part(i, n int) extent { return extent{e.from + e.len()*i/n, e.from + e.len()*(i+1)/n} }

// owner returns the rank whose slice, in that island, has the element of a chunk that long.
func (g *topology) owner(island, element, count int) int {
	size := len(g.islands[island])
	return g.islands[island][((element+1)*size-1)/count]
}

// segments cuts this rank's slice of a chunk wherever another island's slices end, so
// that each piece has one owner in every island.
func (g *topology) segments(buffer []extent, count int) []extent {
	chunk := extent{0, count}
	for left := chunk.part(g.islandRank, len(g.islandRanks())); left.len() > 0; {
		end := left.to
		for island, ranks := range g.islands {
			end = min(end, chunk.part(g.places[g.owner(island, left.from, count)].islandRank, len(ranks)).to)
		}
		buffer, left.from = append(buffer, extent{left.from, end}), end
	}
	return buffer
}
