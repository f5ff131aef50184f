package health

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTheLiveRanksFormOneTreeWithFewLinksEach(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size, machines := rapid.IntRange(1, 200).Draw(t, "size"), rapid.IntRange(1, 200).Draw(t, "machines")
		members, dead := make([]Member, size), rapid.SliceOfN(rapid.Bool(), size, size).Draw(t, "dead")
		for id := range members {
			members[id].Machine = id % machines
		}
		tree, neighbours, roots := newTree(members), make([][]int, size), 0
		for id := range members {
			neighbours[id] = tree.neighbours(id, func(id int) bool { return !dead[id] })
		}
		for id, own := range neighbours {
			if dead[id] {
				continue
			}
			require.LessOrEqual(t, len(own), 2*fanOut+size/fanOut)
			lower := 0
			for _, other := range own {
				require.False(t, dead[other])
				require.Contains(t, neighbours[other], id)
				if other < id {
					lower++
				}
			}
			require.LessOrEqual(t, lower, 1)
			roots += 1 - lower
		}
		require.LessOrEqual(t, roots, 1)
	})
}
