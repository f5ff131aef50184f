package fifo

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type linked struct {
	id   int
	node Node[linked]
}

func TestAListFollowsASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var list List[linked]
		var model []*linked
		items := []*linked{{id: 0}, {id: 1}, {id: 2}, {id: 3}}
		for range 30 {
			item := items[rapid.IntRange(0, len(items)-1).Draw(t, "item")]
			at := slices.Index(model, item)
			require.Equal(t, at >= 0, list.Remove(&item.node))
			if at >= 0 {
				model = slices.Delete(model, at, at+1)
			} else {
				list.Push(item, &item.node)
				model = append(model, item)
			}
			require.True(t, slices.Equal(model, slices.Collect(list.All())))
			require.Equal(t, len(model), list.Len())
		}
		require.True(t, slices.Equal(model, list.Clear()))
		require.Nil(t, list.Pop())
	})
}
