package format_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/base/format"
)

func TestRanks(t *testing.T) {
	assert.Equal(t, "rank 4", format.Ranks([]int{4}))
	assert.Equal(t, "ranks 0, 1, 2, 4-7 and 9", format.Ranks([]int{0, 1, 2, 4, 5, 6, 7, 9}))
	assert.Empty(t, format.Disagreement([]string{"a", "a"}))
	assert.Equal(t, "b on ranks 0 and 2; a on rank 1", format.Disagreement([]string{"b", "a", "b"}))
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int{"0": 0, "8": 8, "8B": 8, "64k": 64 << 10, "1.5G": 3 << 29, "128MiB": 128 << 20, "2 mb": 2 << 20, ".5K": 512, "1T": 1 << 40, "1Mi": 1 << 20, "2 Gi\r\n": 2 << 30, "1e3": 1000} {
		got, err := format.ParseSize(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "-1", "M", "1e999", "8i", "8X", "1,5G", "8iB", "1.5", "0.5B", "0.0001k", "99999999T"} {
		_, err := format.ParseSize(text)
		require.Error(t, err, text)
	}
	assert.Equal(t, []string{"1023 B", "1 KiB", "1.5 GiB", "2048 TiB"}, []string{format.Size(1023), format.Size(1024), format.Size(3 << 29), format.Size(1 << 51)})
}

func TestNames(t *testing.T) {
	for names, want := range map[string]string{
		"": "", "cuda:0 cuda:1 cuda:2 cuda:3 cuda:6 host:0": "cuda:0-3,6, host:0", "GPU9 GPU10 GPU1": "GPU9-10,1",
		"nccl nccl1": "nccl, nccl1", "ib01 ib02": "ib01, ib02", "mlx5_0 mlx5_1 mlx4_2": "mlx5_0-1, mlx4_2",
	} {
		assert.Equal(t, want, format.Names(strings.Fields(names)))
	}
}
