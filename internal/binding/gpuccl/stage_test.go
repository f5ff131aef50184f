//go:build cgo && gpu

package gpuccl_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

// The simulators fail a device that is given a Go slice, so these pass only if it is staged.
func TestGoSlicesAreStaged(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		slice := func(size int) device.Span { return device.SpanOf(make([]int32, size/4)) }
		onDevice := []device.Span{r.alloc(0, room), r.alloc(1, room), r.alloc(2, room)}
		all(t, comms, func(c *ccl.Comm) error {
			ctx, trials := t.Context(), everyCollective()
			return errors.Join(verify(ctx, c, nil, slice(room), slice(room), trials...),
				verify(ctx, c, nil, onDevice[c.Rank()], slice(room), trials...),
				verify(ctx, c, nil, slice(room), onDevice[c.Rank()], trials...))
		})
		kept, large := r.Live()["allocation"], allReduce(ccl.Int32, ccl.Sum)
		large.Count = 1<<18 + 1
		all(t, comms, func(c *ccl.Comm) error {
			return verify(t.Context(), c, nil, slice(large.Bytes(3)), slice(large.Bytes(3)), large)
		})
		assert.Equal(t, kept, r.Live()["allocation"], "a large stage is not kept")
	})
}

func TestStagingLeavesTheGapsBetweenPartsAlone(t *testing.T) {
	comms := newRig(t, nccl, 0, 1).connect()
	parts, received := []ccl.Part{{Offset: 3, Count: 1}, {Offset: 1, Count: 1}}, [][]int32{{-1, -1, -1, -1, -1}, {-1, -1, -1, -1, -1}}
	all(t, comms, func(c *ccl.Comm) error {
		base := int32(10 * c.Rank())
		return ccl.AllToAllV(t.Context(), c, []int32{0, base + 1, 0, base + 3}, parts, received[c.Rank()], parts)
	})
	assert.Equal(t, [][]int32{{-1, 13, -1, 3, -1}, {-1, 11, -1, 1, -1}}, received)
}

func TestOnlyPinnedHostMemoryGoesOnAStream(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		streams := []*device.Stream{r.stream(0), r.stream(1), r.stream(2)}
		testutil.Refused(t, sum(t.Context(), comms[0], device.SpanOf(make([]byte, 8)), streams[0]), errs.ErrInvalidArgument, "must be pinned or registered")
		var pinned []device.Span
		for _, dev := range r.devices {
			pinned = append(pinned, testutil.Made(dev.Alloc(device.PinnedMemory, 2*room))(t).Span())
		}
		all(t, comms, func(c *ccl.Comm) error {
			span := pinned[c.Rank()]
			return verify(t.Context(), c, streams[c.Rank()], span.Slice(0, room), span.Slice(room, room), everyCollective()...)
		})
	})
}

func TestASliceIsNotTouchedAfterACancelledCall(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		values := slices.Repeat([]int32{7}, 1<<19)
		require.ErrorIs(t, ccl.AllReduce(r.endingAfter(1, "AllReduce"), comms[0], values, values, ccl.Sum), context.Canceled)
		testutil.Refused(t, ccl.AllReduce(t.Context(), comms[1], []int32{1}, []int32{0}, ccl.Sum), errs.ErrAborted, "rank 0 gave up in AllReduce")
		closeTogether(t, comms)
		assert.False(t, slices.ContainsFunc(values, func(v int32) bool { return v != 7 }))
	})
}

func TestAStageNeedsNoOpenDevice(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		all(t, comms, func(c *ccl.Comm) error {
			rank := int32(c.Rank())
			numbers := []int32{10 * rank, 10*rank + 1, 10*rank + 2}
			err := errors.Join(c.Device().Close(), c.AllToAll(t.Context(), device.SpanOf(numbers), device.SpanOf(numbers), ccl.Int32, nil))
			assert.Equal(t, []int32{rank, 10 + rank, 20 + rank}, numbers)
			return err
		})
	})
}

func TestAnExchangeInPlaceNeedsNoOpenDevice(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		spans := []device.Span{r.alloc(0, 12), r.alloc(1, 12), r.alloc(2, 12)}
		all(t, r.connect(), func(c *ccl.Comm) error {
			return errors.Join(c.Device().Close(), c.AllToAll(t.Context(), spans[c.Rank()], spans[c.Rank()], ccl.Int32, nil))
		})
	})
}
