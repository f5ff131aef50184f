package launch

import (
	"cmp"
	"slices"

	"github.com/halyard/halyard/topo"
)

// share is the part of the machine that one rank is bound to.
type share struct {
	cpus  []int
	cores int
}

// pool is cores that some ranks divide among them: one NUMA node, or several for a single rank.
type pool struct {
	cores []topo.Core
	ranks []int
}

// place divides the cores among ranks whose devices are on the given NUMA nodes.
func place(cores []topo.Core, deviceNodes []int) []share {
	shares := make([]share, len(deviceNodes))
	for _, p := range formPools(cores, deviceNodes) {
		for i, s := range divide(p.cores, len(p.ranks)) {
			shares[p.ranks[i]] = s
		}
	}
	return shares
}

// formPools puts each rank on its device's node, and spreads those for which that has no core.
func formPools(cores []topo.Core, deviceNodes []int) (pools []pool) {
	for _, core := range slices.SortedStableFunc(slices.Values(cores), func(a, b topo.Core) int { return cmp.Compare(a.Node, b.Node) }) {
		if len(pools) == 0 || pools[len(pools)-1].cores[0].Node != core.Node {
			pools = append(pools, pool{})
		}
		last := &pools[len(pools)-1]
		last.cores = append(last.cores, core)
	}
	var others []int
	for rank, node := range deviceNodes {
		i := slices.IndexFunc(pools, func(p pool) bool { return p.cores[0].Node == node })
		if i < 0 || node == topo.UnknownNode {
			others = append(others, rank)
			continue
		}
		pools[i].ranks = append(pools[i].ranks, rank)
	}
	return spread(pools, others)
}

// spread adds the ranks to the pools in blocks, since neighbours in rank exchange the most.
func spread(pools []pool, ranks []int) []pool {
	idle := slices.DeleteFunc(slices.Clone(pools), func(p pool) bool { return len(p.ranks) > 0 })
	if len(ranks) < len(idle) { // a node for each would leave nodes unused
		for i, rank := range ranks {
			joined := pool{ranks: []int{rank}}
			for _, p := range part(idle, i, len(ranks)) {
				joined.cores = append(joined.cores, p.cores...)
			}
			pools = append(pools, joined)
		}
		return pools
	}
	counts := make([]int, len(pools))
	coresEach := func(i int) float64 { return float64(len(pools[i].cores)) / float64(len(pools[i].ranks)+counts[i]+1) }
	for range ranks { // one more goes where it gets the most
		best := 0
		for i := range pools {
			if coresEach(i) > coresEach(best) {
				best = i
			}
		}
		counts[best]++
	}
	for i, count := range counts {
		pools[i].ranks, ranks = append(pools[i].ranks, ranks[:count]...), ranks[count:]
	}
	return pools
}

// divide makes n shares, of whole cores if there are enough. Else those of one core divide its threads.
func divide(cores []topo.Core, n int) []share {
	shares := make([]share, n)
	if n <= len(cores) {
		for i := range shares {
			for _, core := range part(cores, i, n) {
				shares[i] = share{append(shares[i].cpus, core.CPUs...), shares[i].cores + 1}
			}
		}
		return shares
	}
	for c, core := range cores {
		sharing := part(shares, c, len(cores))
		for i := range sharing {
			sharing[i] = share{part(core.CPUs, i, len(sharing)), 1}
		}
	}
	return shares
}

// part returns the ith of n even parts. If items are too few, parts have one each and overlap.
func part[T any](items []T, i, n int) []T {
	start := i * len(items) / n
	return items[start:max(start+1, (i+1)*len(items)/n)]
}
