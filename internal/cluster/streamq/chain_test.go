//go:build cgo && gpu

package streamq_test

import (
	"cmp"
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cluster/streamq"
	"github.com/halyard/halyard/internal/testutil"
)

func newChain(t *testing.T, dev *device.Device) *streamq.Chain {
	chain := new(streamq.Chain)
	require.NoError(t, chain.Init(testutil.Made(streamq.NewWords(dev, 2))(t)))
	return chain
}

func progress(chain *streamq.Chain) []uint64 {
	queued, entered, left := chain.Progress()
	return []uint64{queued, entered, left}
}

func TestAChainOrdersCallsOnDifferentStreams(t *testing.T) {
	dev, ctx := openGPU(t), t.Context()
	chain, memory := newChain(t, dev), testutil.Made(dev.Alloc(device.DeviceMemory, 1))(t).Span()
	first, second := testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewStream())(t)
	require.NoError(t, cmp.Or(chain.Enter(first), first.Wait(ctx)))
	release := hold(t, first)
	require.NoError(t, cmp.Or(
		first.Fill(memory, 1), chain.Leave(ctx, first),
		chain.Enter(second), second.Fill(memory, 2), chain.Leave(ctx, second)))
	require.ErrorIs(t, second.Wait(testutil.Soon(t)), context.DeadlineExceeded)
	assert.Equal(t, []uint64{2, 1, 0}, progress(chain))
	release()
	require.NoError(t, second.Wait(ctx))
	assert.Equal(t, []uint64{2, 2, 2}, progress(chain))
	assert.Equal(t, []byte{2}, testutil.Read(t, dev, memory))

	var err error
	assert.Zero(t, leastAllocations(func() {
		err = cmp.Or(err, chain.Enter(first), chain.Leave(ctx, first), chain.Enter(second), chain.Leave(ctx, second), second.Wait(ctx))
	}))
	assert.NoError(t, err)
}

func TestWithoutStreamValuesLeavingWaitsForTheStream(t *testing.T) {
	dev := openGPUWithoutValues(t)
	if dev == nil {
		return
	}
	chain, stream := newChain(t, dev), testutil.Made(dev.NewStream())(t)
	require.NoError(t, chain.Enter(stream))
	release := hold(t, stream)
	require.ErrorIs(t, chain.Leave(testutil.Soon(t), stream), context.DeadlineExceeded)
	assert.Equal(t, []uint64{0, 0, 0}, progress(chain))
	release()
	require.NoError(t, chain.Leave(t.Context(), stream))
	assert.Equal(t, []uint64{1, 1, 1}, progress(chain))
}
