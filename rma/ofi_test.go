//go:build cgo && ofi && integration && gpu

package rma_test

import (
	"bytes"
	"cmp"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

// onStandIn reports whether libfabric is package p2p's stand-in. Otherwise it has run the test in such a process.
func onStandIn(t *testing.T) bool {
	library := filepath.Join(t.TempDir(), "standin.so")
	output, err := exec.CommandContext(t.Context(), "gcc", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", library, "../p2p/testdata/standin.c").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return testutil.Apart(t, "HALYARD_OFI_LIBRARY="+library, "HALYARD_NIC=", "STANDIN_PROVIDER=verbs")
}

func TestClusterOnRDMAKeepsCallsOnAStreamAsynchronous(t *testing.T) {
	const size = 1 << 20
	if !onStandIn(t) {
		return
	}
	t.Run("a vendor whose short pieces are staged", func(t *testing.T) {
		for _, s := range newWorld(t, layout{placements: []string{"cuda", "maca"}, transport: p2p.OFI}).open(size).segments {
			assert.True(t, s.Staged())
		}
	})
	w := newWorld(t, layout{placements: []string{"cuda", "cuda", "cuda"}, transport: p2p.OFI}).open(2 * size)
	ctx, want := t.Context(), [][]byte{w.scramble(0), w.scramble(1), w.scramble(2)}
	buffers, streams := w.unrelated(), []*device.Stream{w.stream(0), w.stream(1), w.stream(2)}
	simulator := testutil.Must(sim.Control("cuda"))(t)
	simulator.Trace()
	for rank, s := range w.segments {
		require.False(t, s.Staged())
		require.NoError(t, cmp.Or(
			s.PutSignal(ctx, (rank+1)%3, rma.Piece{RemoteOffset: size, Len: size}, once, streams[rank]),
			s.WaitValue(ctx, (rank+2)%3, 0, 1, streams[rank])))
	}
	w.all(func(rank int, _ *rma.Segment) error { return cmp.Or(buffers[rank].Close(), streams[rank].Wait(ctx)) })
	assert.False(t, slices.ContainsFunc(simulator.Calls(), func(call string) bool {
		return strings.Contains(call, "Memcpy") || strings.Contains(call, "GetHandleForAddressRange")
	}), "%v", simulator.Calls())
	for rank := range w.segments {
		assert.True(t, bytes.Equal(want[(rank+2)%3][:size], w.read(rank)[size:]), "rank %d", rank)
	}
}
