package workload

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
)

func TestEveryByteOfAScatterIsChecked(t *testing.T) {
	v := NewVerifier(testutil.Open(t, host.Driver(), 0))
	for _, s := range []*Scatter{NewScatter(1, 1), NewScatter(1, tileBytes+3), NewScatter(2, 13), NewScatter(300, 1001)} {
		t.Run(fmt.Sprint(s.Pieces(), " of ", s.Size), func(t *testing.T) {
			source, destination := make([]byte, s.PoolBytes()), make([]byte, s.PoolBytes())
			wrong := func(seed uint64) int {
				count, err := v.CountUndelivered(s, device.SpanOf(destination), seed)
				require.NoError(t, err)
				return count
			}
			require.NoError(t, v.LoadSource(s, device.SpanOf(source), 1))
			require.NoError(t, v.LoadDestination(s, device.SpanOf(destination), 1))
			assert.Equal(t, s.Pieces()*s.Size, wrong(1), "before the move")

			for piece := range s.Pieces() {
				from, to := s.Offsets(piece)
				copy(destination[to:], source[from:from+s.Size])
			}
			assert.Zero(t, wrong(1))
			assert.Greater(t, wrong(2), s.PoolBytes()/2, "against another seed")

			destination[min(s.Size, s.PoolBytes()-1)] ^= 1
			assert.Equal(t, 1, wrong(1), "with a flipped bit, in the first gap if there is one")
		})
	}
}
