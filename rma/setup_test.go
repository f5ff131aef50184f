package rma_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/faults"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

func TestRoutesAreAsTheLayoutAllows(t *testing.T) {
	onLayouts(t, 8, func(t *testing.T, w *world) {
		route, err := w.segments[0].Route(t.Context(), 1)
		require.NoError(t, err)
		assert.Equal(t, w.flat, route.Flat, route.Reason)
		assert.Equal(t, cmp.Or(w.transport, p2p.SHM), route.Transport)
		assert.NotEmpty(t, route.Reason)
	})
}

func TestPartsOfDifferentSizesFallBackAndSayWhy(t *testing.T) {
	w, ctx, sizes := newWorld(t, hostFlat), t.Context(), []int{100, 200, 0}
	var logs [3]bytes.Buffer
	require.NoError(t, errors.Join(w.setUp(func(rank int) (*rma.Segment, error) {
		logger := slog.New(slog.NewTextHandler(&logs[rank], &slog.HandlerOptions{Level: slog.LevelWarn}))
		return rma.Alloc(ctx, w.groups[rank], w.devices[rank], sizes[rank], rma.Options{Logger: logger})
	})...))
	for rank, s := range w.segments {
		assert.Contains(t, logs[rank].String(), "fall back to p2p")
		assert.Equal(t, []int{rank, 3, 100, 200, 0}, []int{s.Rank(), s.Size(), s.Len(0), s.Len(1), s.Len(2)})
		route, err := s.Route(ctx, 1)
		require.NoError(t, err)
		assert.False(t, route.Flat)
		assert.Regexp(t, `ranks \[0 1 2\] have no flat map: .*rank 2: .*the span is empty`, route.Reason)
	}
	a, empty, want := w.segments[0], w.segments[2], w.scramble(0)
	require.NoError(t, cmp.Or(
		a.Put(ctx, 1, rma.Piece{RemoteOffset: 100, Len: 100}, nil), a.PutSignal(ctx, 2, rma.Piece{}, once, nil), a.FlushAll(ctx, nil),
		empty.WaitValue(ctx, 0, 0, 1, nil), empty.PutSignal(ctx, 0, rma.Piece{}, once, nil), a.WaitValue(ctx, 2, 0, 1, nil)))
	assert.Equal(t, want, w.read(1)[100:])
	assert.ErrorIs(t, a.Put(ctx, 2, rma.Piece{Len: 1}, nil), errs.ErrInvalidArgument)
}

func TestShareableMemoryThatIsRegisteredIsFlatAndOutlivesItsOwner(t *testing.T) {
	w, ctx := newWorld(t, hostFlat), t.Context()
	require.NoError(t, errors.Join(w.setUp(func(rank int) (*rma.Segment, error) {
		buffer := testutil.Made(w.devices[rank].Alloc(device.ShareableMemory, 4096))(t)
		s, err := rma.Register(ctx, w.groups[rank], w.devices[rank], buffer.Span().Slice(100, 50), rma.Options{})
		return s, errors.Join(err, buffer.Close(), w.groups[rank].Close())
	})...))
	route, err := w.segments[0].Route(ctx, 2)
	require.NoError(t, err)
	assert.True(t, route.Flat, route.Reason)
	want := w.scramble(2)
	require.NoError(t, w.segments[0].Get(ctx, 2, rma.Piece{Len: 50}, nil))
	assert.Equal(t, want, w.read(0))
}

func TestRanksThatAreApartHaveNoFlatMap(t *testing.T) {
	w := newWorld(t, hostFlat)
	w.groups = testutil.JoinAll(t, job.Options{Size: 3, Apart: true})
	w.open(8).all(func(rank int, s *rma.Segment) error {
		route, err := s.Route(t.Context(), (rank+1)%3)
		assert.Equal(t, rma.Route{Transport: p2p.SHM, Reason: "it is on another machine"}, route)
		return cmp.Or(err, s.PutSignal(t.Context(), (rank+1)%3, rma.Piece{}, once, nil), s.WaitValue(t.Context(), (rank+2)%3, 0, 1, nil), s.Drain(t.Context()))
	})
}

func TestOneRanksMistakeIsEveryRanksResult(t *testing.T) {
	type call struct {
		dev     *device.Device
		span    device.Span
		options rma.Options
	}
	w := newWorld(t, hostFlat)
	for want, spoil := range map[string]func(*call){
		"rank 1: the device is nil":               func(c *call) { c.dev = nil },
		"rank 1: there can be 1 to 1024 channels": func(c *call) { c.options.Channels = -1 },
		"rank 1: .*outside a span of 8":           func(c *call) { c.span = c.span.Slice(4, 8) },
		"ranks differ in options: .*4 channels":   func(c *call) { c.options.Channels = 4 },
		"ranks differ in options: .*tcp":          func(c *call) { c.options.Transport = "tcp" },
	} {
		assert.Regexp(t, want, testutil.SameError(t, w.setUp(func(rank int) (*rma.Segment, error) {
			c := call{dev: w.devices[rank], span: device.SpanOf(make([]byte, 8))}
			if rank == 1 {
				spoil(&c)
			}
			return rma.Register(t.Context(), w.groups[rank], c.dev, c.span, c.options)
		}), errs.ErrInvalidArgument))
	}
	assert.Contains(t, testutil.SameError(t, w.setUp(func(rank int) (*rma.Segment, error) {
		return rma.Alloc(t.Context(), w.groups[rank], w.devices[rank], 8, rma.Options{Transport: "udp"})
	}), errs.ErrInvalidArgument), `"udp"`)
	_, err := rma.Alloc(t.Context(), nil, w.devices[0], 8, rma.Options{})
	assert.ErrorIs(t, err, errs.ErrInvalidArgument)
}

// Each call of one rank's driver fails in turn, or ends that rank's context.
func TestSetUpIsAllOrNothing(t *testing.T) {
	for _, cancels := range []bool{false, true} {
		outcomes := map[string]int{}
		for index, reached := 0, true; reached; index++ {
			t.Run(fmt.Sprint(cancels, index), func(t *testing.T) {
				w, backend := newWorld(t, hostFlat), faults.Wrap(host.Driver())
				t.Cleanup(func() { assert.NoError(t, backend.Check()) })
				w.devices[1] = testutil.Open(t, backend, 0)
				own, cancel := context.WithCancel(t.Context())
				defer cancel()
				backend.Inject(func(i int, call string) error {
					if i == index && cancels {
						cancel()
					} else if i == index {
						return faults.Injected(call)
					}
					return nil
				})
				results := w.setUp(func(rank int) (*rma.Segment, error) {
					return rma.Alloc([]context.Context{t.Context(), own, t.Context()}[rank], w.groups[rank], w.devices[rank], 16, rma.Options{})
				})
				reached = len(backend.Calls()) > index
				backend.Inject(nil)
				outcomes[judgeSetUp(t, w, results)]++
			})
		}
		assert.Positive(t, outcomes["failed"])
		assert.Positive(t, outcomes["flat"])
		assert.Equal(t, !cancels, outcomes["fell back"] > 0)
	}
}

func judgeSetUp(t *testing.T, w *world, results []error) string {
	if errors.Join(results...) != nil {
		for _, err := range results {
			require.EqualError(t, err, results[0].Error())
		}
		assert.ErrorContains(t, results[0], "rank 1")
		return "failed"
	}
	ctx, want := t.Context(), w.scramble(0)
	require.NoError(t, cmp.Or(w.segments[0].PutSignal(ctx, 1, rma.Piece{Len: 16}, once, nil), w.segments[1].WaitValue(ctx, 0, 0, 1, nil)))
	assert.Equal(t, want, w.read(1))
	route, err := w.segments[2].Route(ctx, 0)
	require.NoError(t, err)
	if route.Flat {
		return "flat"
	}
	assert.Contains(t, route.Reason, faults.Name)
	return "fell back"
}
