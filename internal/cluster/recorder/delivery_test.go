//go:build cgo && gpu

package recorder_test

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

// forVendors has ranks 0 and 1 share a vendor's library.
func forVendors(t *testing.T, test func(*testing.T, setup)) {
	t.Parallel()
	together(t, map[string]setup{
		"nccl":       {library: "nccl", backends: []string{"cuda"}},
		"mccl":       {library: "mccl", backends: []string{"maca"}},
		"nccl-apart": {library: "nccl", backends: []string{"cuda"}, apart: true},
		"island":     {library: "hybrid", backends: []string{"cuda", "cuda", "host"}},
	}, test)
}

func TestALateRankGetsWhatAClosingOneHasSent(t *testing.T) {
	calls := map[string]func(context.Context, *member) error{
		"send": func(ctx context.Context, m *member) error {
			switch m.number {
			case 0:
				return m.send(ctx, 8, 1)
			case 1:
				return m.Comm.Recv(ctx, m.in.Slice(0, 8), ccl.Uint8, 0, m.on)
			}
			return nil
		},
		"broadcast": func(ctx context.Context, m *member) error {
			return m.Comm.Broadcast(ctx, m.in.Slice(0, 8), m.in.Slice(0, 8), ccl.Uint8, 0, m.on)
		},
	}
	forVendors(t, func(t *testing.T, s setup) {
		together(t, calls, func(t *testing.T, call func(context.Context, *member) error) {
			members, ctx := s.start(t, 3, true, ccl.Options{}), within(t, patience)
			all(t, members, func(m *member) error {
				if err := cmp.Or(m.finish(ctx, call(ctx, m)), m.Device.Fill(m.in.Slice(0, 8), byte(7+m.number))); err != nil {
					return err
				}
				if m.number == 1 {
					time.Sleep(slowness)
				}
				return cmp.Or(m.finish(ctx, call(ctx, m)), m.Comm.Close())
			})
			got := make([]byte, 1)
			require.NoError(t, members[1].Device.Copy(device.SpanOf(got), members[1].in.Slice(0, 1)))
			assert.EqualValues(t, 7, got[0])
		})
	})
}

func TestAShortCloseTimeoutStillAsksOtherMachines(t *testing.T) {
	t.Parallel()
	s := setup{library: "nccl", backends: []string{"cuda"}, apart: true, closeTimeout: 200 * time.Millisecond}
	for _, m := range s.start(t, 3, false, ccl.Options{}) { // one by one, so the later ones have left no note
		require.Eventually(t, func() bool { return !errors.Is(m.Comm.Close(), errs.ErrBusy) }, patience, time.Millisecond)
		require.NoError(t, m.Comm.Close())
	}
}

func TestCloseReportsAMessageThatWasNeverReceived(t *testing.T) {
	forVendors(t, func(t *testing.T, s setup) {
		members := s.start(t, 3, false, ccl.Options{})
		require.NoError(t, members[0].send(t.Context(), 8, 1))
		require.NoError(t, members[1].Comm.Close())
		testutil.Refused(t, members[0].Comm.Close(), errs.ErrPeerLost, "rank 1: has closed the communicator")
	})
}

func TestACollectiveDoesNotTakeAMessage(t *testing.T) {
	const block, text = 8, "gather, scatter or all-to-all"
	parts := ccl.PartsOf([]int{block, block, block})
	exchanges := map[string]func(context.Context, *member) error{
		"all-to-all-v": func(ctx context.Context, m *member) error {
			return m.Comm.AllToAllV(ctx, m.in.Slice(0, 3*block), parts, m.out.Slice(0, 3*block), parts, ccl.Uint8, m.on)
		},
		"gather": func(ctx context.Context, m *member) error {
			return m.Comm.Gather(ctx, m.in.Slice(0, block), m.out.Slice(0, 3*block), ccl.Uint8, 1, m.on)
		},
	}
	forVendors(t, func(t *testing.T, s setup) {
		together(t, exchanges, func(t *testing.T, exchange func(context.Context, *member) error) {
			members, ctx := s.start(t, 3, true, ccl.Options{}), within(t, patience)
			require.NoError(t, members[0].send(ctx, block, 1))
			results := each(members, func(m *member) error {
				err := exchange(ctx, m)
				if m.number == 1 && s.isAudited() && err == nil {
					err = m.recv(ctx, block, 0)
				}
				return m.finish(ctx, err)
			})
			if !s.isAudited() {
				require.Error(t, results[1])
			}
			for rank, m := range members {
				require.Eventually(t, func() bool { return m.Comm.Err() != nil }, patience, 10*time.Millisecond)
				results[rank] = m.Comm.Err()
			}
			requireNamed(t, results, 1, text)
			assert.ErrorIs(t, errors.Join(results...), errs.ErrInvalidArgument)
		})
	})
}

func TestAMessageComesBeforeTheExchangeOfItsGroup(t *testing.T) {
	forVendors(t, func(t *testing.T, s setup) {
		all(t, s.start(t, 3, true, ccl.Options{}), func(m *member) error {
			gather := func(g *ccl.Group) { g.Gather(m.in.Slice(0, 8), m.out.Slice(0, 24), ccl.Uint8, 1) }
			if m.number == 0 {
				return m.finish(t.Context(), m.Comm.Group(t.Context(), m.on, func(g *ccl.Group) {
					gather(g)
					g.Send(m.in.Slice(0, 8), ccl.Uint8, 1)
				}))
			}
			var err error
			if m.number == 1 {
				err = m.recv(t.Context(), 8, 0)
			}
			return m.finish(t.Context(), cmp.Or(err, m.Comm.Group(t.Context(), m.on, gather)))
		})
	})
}
