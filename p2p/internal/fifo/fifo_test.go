package fifo

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAQueueBehavesLikeASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var queue Queue[int]
		var model []int
		take := func(t *rapid.T, i, got int, ok bool) {
			require.Equal(t, i >= 0, ok)
			if ok {
				require.Equal(t, model[i], got)
				model = slices.Delete(model, i, i+1)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"": func(t *rapid.T) { require.True(t, slices.Equal(model, queue.Items())) },
			"push": func(t *rapid.T) {
				for _, n := range rapid.SliceOf(rapid.Int()).Draw(t, "items") {
					queue.Push(n)
					model = append(model, n)
				}
			},
			"pop": func(t *rapid.T) { got, ok := queue.Pop(); take(t, min(len(model)-1, 0), got, ok) },
		})
	})
}
