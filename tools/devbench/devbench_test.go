//go:build cgo && gpu

package main

import (
	"errors"
	"log"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

func TestMain(m *testing.M) {
	if err := sim.Install(); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func forBackends(t *testing.T, test func(t *testing.T, backend string, simulator *sim.Simulator)) {
	for _, backend := range []string{cuda.Name, maca.Name} {
		t.Run(backend, func(t *testing.T) { test(t, backend, sim.WatchBackend(t, backend)) })
	}
}

func TestTheBaselineMakesTheBindingsCalls(t *testing.T) {
	forBackends(t, func(t *testing.T, backend string, simulator *sim.Simulator) {
		c := testutil.Made(compareWithDriver(t.Context(), backend, false))(t)
		c.rounds, c.callsPerRound = 1, 1
		require.Len(t, c.rows, 6)
		for _, r := range c.rows {
			var ours, theirs []string
			traced := func(call func() error, calls *[]string) func() error {
				return func() error {
					simulator.Trace()
					defer func() { *calls = simulator.Calls() }()
					return call()
				}
			}
			r.halyard, r.byHand = traced(r.halyard, &ours), traced(r.byHand, &theirs)
			_, _, err := c.measure(t.Context(), r)
			require.NoError(t, err)
			assert.NotEmpty(t, theirs, r.name)
			assert.Equal(t, ours, theirs, r.name)
		}
	})
}

func TestBothAllReducesDeliver(t *testing.T) {
	forBackends(t, func(t *testing.T, backend string, _ *sim.Simulator) {
		library, err := libraryFor(backend)
		require.NoError(t, err)
		c := testutil.Made(compareWithLibrary(t.Context(), library))(t)
		require.Len(t, c.rows, 2)
		for i, call := range []func() error{c.rows[0].halyard, c.rows[1].halyard, c.rows[0].byHand} {
			want, got := []float32{float32(i), 7}, make([]float32, 2)
			require.NoError(t, errors.Join(c.device.Copy(c.src, device.SpanOf(want)), call(), c.own.drain(t.Context())))
			require.NoError(t, c.device.Copy(device.SpanOf(got), c.dst))
			assert.Equal(t, want, got)
		}
	})
}

// A process loads one CUDA driver, so all that needs the empty one shares a test.
func TestOnTheEmptyDriver(t *testing.T) {
	if !testutil.Apart(t) {
		return
	}
	c := testutil.Made(compareWithDriver(t.Context(), cuda.Name, true))(t)
	c.rounds, c.callsPerRound = 9, 1000
	require.Len(t, c.rows, 6)

	for _, r := range c.rows {
		t.Run(r.name+" has no needless crossing and no allocation", func(t *testing.T) {
			ours, _, err := c.measure(t.Context(), r)
			require.NoError(t, err)
			// A shared stream is asked for its capture, and a replay marks the point before it.
			extra := map[string]float64{sharedCopy: 1, graphReplay: 2}[r.name]
			assert.LessOrEqual(t, ours.crossings, 1+extra)
			assert.GreaterOrEqual(t, ours.crossings, 1.0)
			assert.Zero(t, ours.allocations)
		})
	}

	t.Run("more crossings and allocations are counted", func(t *testing.T) {
		var kept []byte
		wasteful := c.rows[0]
		wasteful.halyard = func() error { kept = make([]byte, 64); _ = c.own.halyard.copy(); return c.own.halyard.copy() }
		ours, _, err := c.measure(t.Context(), wasteful)
		require.NoError(t, err)
		assert.Zero(t, ours.crossings-2)
		assert.Zero(t, ours.allocations-1)
		assert.NotNil(t, kept)
	})

	t.Run("a copy that moves nothing is caught", func(t *testing.T) {
		src, err := c.alloc(device.DeviceMemory, 4)
		require.NoError(t, err)
		_, err = c.measureCopy(t.Context(), route{dst: device.SpanOf(make([]byte, 4)), src: src, pieces: 1}, []byte("data"))
		assert.ErrorContains(t, err, "wrong data")
	})
}

func TestEveryRouteDeliversOnTheHost(t *testing.T) {
	r := testutil.Made(openFixture(host.Name))(t)
	routes, err := r.routes()
	require.NoError(t, err)
	data := make([]byte, 3*batchPieces)
	for i := range data {
		data[i] = byte(i%251 + 1)
	}
	for _, route := range routes {
		_, err := r.measureCopy(t.Context(), route, data)
		assert.NoError(t, err, route.name)
	}
}
