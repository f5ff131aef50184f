//go:build cgo && gpu

package gpuccl_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

// scaledSum has no factor if that is 0.
func scaledSum[T ccl.Element](ctx context.Context, c *ccl.Comm, values []T, factor float64) error {
	return c.Group(ctx, nil, func(g *ccl.Group) {
		g.AllReduce(device.SpanOf(values), device.SpanOf(values), ccl.TypeOf[T](), ccl.Sum)
		if factor != 0 {
			g.PreMultiply(factor)
		}
	})
}

func TestWhatALibraryLacksIsRefusedWithItsReason(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		all(t, comms, func(c *ccl.Comm) error {
			refusals := map[string]error{
				"has no 16-bit integers":   ccl.AllReduce(t.Context(), c, []int16{1}, []int16{1}, ccl.Sum),
				"has no bitwise operators": ccl.AllReduce(t.Context(), c, []int32{1}, []int32{1}, ccl.BitOr),
			}
			if r.mode == mccl {
				refusals["no pre-multiplied sum"] = scaledSum(t.Context(), c, []float32{1}, 2)
			}
			for reason, err := range refusals {
				assert.ErrorIs(t, err, errs.ErrNotSupported)
				assert.ErrorContains(t, err, reason)
			}
			return nil
		})
		requireUsable(t, comms)
	})
}

func TestOneRankIsMultipliedToItsLastElement(t *testing.T) {
	if !testutil.Apart(t, nccl.version(22803)) {
		return
	}
	r := newRig(t, nccl, 0)
	c := r.connect()[0]
	for _, count := range []int{1, 4096, 4097, 33*4096 + 1} {
		values := slices.Repeat([]float32{3}, count)
		require.NoError(t, scaledSum(t.Context(), c, values, -2))
		assert.Equal(t, -1, slices.IndexFunc(values, func(v float32) bool { return v != -6 }), count)
	}
	span := r.alloc(0, 1)
	assert.ErrorIs(t, c.Group(t.Context(), nil, func(g *ccl.Group) {
		g.AllReduce(span, span, ccl.Float8E4M3, ccl.Sum)
		g.PreMultiply(2)
	}), errs.ErrNotSupported)
	requireUsable(t, []*ccl.Comm{c})
}

func TestABadFactorNamesItsRank(t *testing.T) {
	for want, factor := range map[string]float64{"by pre-multiplied sum": 0, "beyond the range of float16": 1e6} {
		t.Run(want, func(t *testing.T) {
			comms := newRig(t, nccl, 2, 0, 1).connect()
			for _, err := range each(comms, func(c *ccl.Comm) error {
				return scaledSum(t.Context(), c, []ccl.F16{0}, []float64{2, factor, 3}[c.Rank()])
			}) {
				var named *errs.RankError
				require.ErrorAs(t, err, &named)
				assert.Equal(t, 1, named.Rank)
				assert.ErrorContains(t, err, want)
			}
		})
	}
}

func TestAFailedOperatorAbortsTheCommunicator(t *testing.T) {
	for _, symbol := range []string{"ncclRedOpCreatePreMulSum", "ncclRedOpDestroy"} {
		t.Run(symbol, func(t *testing.T) {
			r := newRig(t, nccl, 0)
			c := r.connect()[0]
			r.FailOnce(systemError, symbol)
			err := scaledSum(t.Context(), c, []float32{1}, 2)
			assert.ErrorIs(t, err, errs.ErrAborted)
			assert.ErrorContains(t, err, symbol+" failed")
		})
	}
}
