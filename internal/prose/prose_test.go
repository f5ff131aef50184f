package prose_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/prose"
)

func TestRanks(t *testing.T) {
	assert.Equal(t, "rank 4", prose.Ranks([]int{4}))
	assert.Equal(t, "ranks 0, 1, 2, 4-7 and 9", prose.Ranks([]int{0, 1, 2, 4, 5, 6, 7, 9}))
	assert.Empty(t, prose.Disagreement([]string{"a", "a"}))
	assert.Equal(t, "b on ranks 0 and 2; a on rank 1", prose.Disagreement([]string{"b", "a", "b"}))
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int{"0": 0, "8": 8, "8B": 8, "64k": 64 << 10, "1.5G": 3 << 29, "128MiB": 128 << 20, "2 mb": 2 << 20, ".5K": 512, "1T": 1 << 40, "1Mi": 1 << 20, "2 Gi\r\n": 2 << 30, "1e3": 1000} {
		got, err := prose.ParseSize(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "-1", "M", "1e999", "8i", "8X", "1,5G", "8iB", "1.5", "0.5B", "0.0001k", "99999999T"} {
		_, err := prose.ParseSize(text)
		require.Error(t, err, text)
	}
	assert.Equal(t, []string{"1023 B", "1 KiB", "1.5 GiB", "2048 TiB"}, []string{prose.Size(1023), prose.Size(1024), prose.Size(3 << 29), prose.Size(1 << 51)})
}
