package device_test

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func TestABatchCopiesWhenItIsRun(t *testing.T) {
	dev, watched := openWatched(t)
	other := testutil.Open(t, watched, 0)
	dst := alloc(t, dev, device.DeviceMemory, 4)
	var batch device.Batch
	batch.Add(dev, dst.Slice(2, 2), device.SpanOf([]byte{3, 4}))
	batch.Add(other, dst.Slice(0, 2), device.SpanOf([]byte{1, 2}))
	require.NoError(t, batch.Run())
	assert.Equal(t, []byte{1, 2, 3, 4}, testutil.Read(t, dev, dst))

	batch.Add(dev, dst, device.SpanOf(repeat(9, 4)))
	batch.Add(dev, dst, device.SpanOf(repeat(9, 3)))
	batch.Add(other, dst, device.SpanOf(repeat(9, 4)))
	testutil.Refused(t, batch.Run(), errs.ErrInvalidArgument, "piece 1")
	batch.Add(nil, dst, dst)
	testutil.Refused(t, batch.Run(), errs.ErrInvalidArgument, "the device is nil")
	assert.Equal(t, []byte{1, 2, 3, 4}, testutil.Read(t, dev, dst))
	assert.NoError(t, batch.Run())
}

func TestMapJoinedTakesUnequalAllocations(t *testing.T) {
	dev, watched := openWatched(t)
	page := os.Getpagesize()
	var handles []device.Handle
	for pages := 1; pages <= 2; pages++ {
		span := alloc(t, dev, device.ShareableMemory, pages*page)
		require.NoError(t, dev.Fill(span, byte(pages)))
		handles = append(handles, testutil.Made(dev.SymPhysAlloc(span))(t).Handle())
	}
	testutil.Refused(t, testutil.Failure(dev.MapJoined(nil)), errs.ErrInvalidArgument, "no handles")
	before := watched.Live()
	for call := 0; ; call++ {
		watched.FailAt(call)
		joined, err := dev.MapJoined(handles)
		if err == nil {
			watched.Inject(nil)
			assert.Equal(t, slices.Concat(repeat(1, page), repeat(2, 2*page)), testutil.Read(t, dev, testutil.Closing(t, joined).Span()))
			assert.Equal(t, 6, call)
			return
		}
		require.Equal(t, before, watched.Live(), "after failing call %d", call)
	}
}
