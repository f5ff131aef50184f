package p2p_test

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

// kvPieces is the size of the transfer that the engine is built for.
const kvPieces = 100_000

// repost returns a function that posts the transfer and waits for it.
func repost(tb testing.TB, transfer *p2p.Transfer) func() {
	tb.Helper()
	ctx := testContext(tb)
	return func() {
		if err := cmp.Or(transfer.Post(p2p.PostOptions{}), transfer.Wait(ctx)); err != nil {
			tb.Fatal(err)
		}
	}
}

// Both engines are in this process, so the target's allocations count too.
func TestAllocationsDoNotGrowWithThePieces(t *testing.T) {
	const size = 16
	each(t, []setup{sockets, rings, mapped, attached}, func(t *testing.T, s setup) {
		r, content := newRig(t, s), random(1, kvPieces*size)
		target := r.to.zeros(len(content))
		pieces := scattered(r.from.holding(content), target.Key(), kvPieces, size)
		if s.options.Transport == p2p.OFI { // the NIC is emulated, and this is still two shares or frames
			pieces = pieces[:5000]
		}
		preparing := func(count int) float64 {
			return testing.AllocsPerRun(1, func() { _, _ = r.peer.Prepare(p2p.Write, pieces[:count]) })
		}
		assert.LessOrEqual(t, preparing(len(pieces)), preparing(10))
		for _, op := range []p2p.Op{p2p.Write, p2p.Read} {
			for _, count := range []int{1, len(pieces)} {
				run := repost(t, testutil.Must(r.peer.Prepare(op, pieces[:count]))(t))
				// Frames and queues grow to their size in the first few runs.
				eventually(t, "a post allocates nothing", func() bool { return testing.AllocsPerRun(1, run) == 0 })
			}
		}
		holds(t, target.Span(), written(pieces, content))
	})
}

// The post returns, and a small transfer passes, while the large one is in flight.
func TestASmallTransferPassesALargeDirectOne(t *testing.T) {
	r := newRig(t, mapped)
	source, target := r.from.zeros(mib), r.to.zeros(mib)
	testutil.Must(r.peer.Route(testContext(t), source, target.Key()))(t)
	large := post(t, r.peer, p2p.Write, p2p.PostOptions{}, slices.Repeat([]p2p.Piece{whole(source, target.Key())}, 10*kvPieces)...)
	for _, size := range []int{8, 2 * mib} {
		require.NoError(t, r.peer.Write(testContext(t), whole(r.from.zeros(size), r.to.zeros(size).Key())))
	}
	large.Cancel()
	require.ErrorIs(t, large.Wait(testContext(t)), p2p.ErrCancelled)
}
