//go:build cgo && gpu

package main

import (
	"context"
	"log"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil/sim"
)

var (
	answering = probe{"answers", "Well?", "yes", func(*card) string { return "yes" }}
	crashing  = probe{"crashes", "Well?", "yes", func(*card) string { return call("cuDeviceGetName", 8, 8, 0).verdict() }}
	hanging   = probe{"hangs", "Well?", "yes", func(c *card) string { c.hold(); return "yes" }}
	faulting  = probe{"faults", "Well?", "accepted", func(c *card) string {
		v := c.virtual()
		address := v.reserve(v.granule)
		must("cuMemMap", address, v.granule, 0, v.create(v.granule, plain), 0)
		return call("cuMemsetD8Async", address, 0, 1, c.stream).verdict()
	}}
)

func TestMain(m *testing.M) {
	serve(append(allProbes(), answering, crashing, hanging, faulting))
	if err := sim.Install(); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func named(name string) probe {
	all := allProbes()
	return all[slices.IndexFunc(all, func(p probe) bool { return p.name == name })]
}

func TestTheSimulatorAnswersAsTheProbesSay(t *testing.T) {
	for _, p := range allProbes() {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			_, answer := p.run(t.Context(), time.Minute)
			assert.Equal(t, p.assumed, answer)
		})
	}
}

func TestADifferenceStandsOutAndIsNoFailure(t *testing.T) {
	t.Setenv("HALYARD_SIM_WRITES_ORDERING", "100")
	t.Setenv("HALYARD_SIM_DEVICES", "1")
	var report strings.Builder
	require.NoError(t, askAll(t.Context(), &report, []probe{crashing, faulting, named("attribute/118"), named("multicast/release"), answering}, time.Minute))
	for _, want := range []string{
		"[DIFFERS] crashes: Well?\n    here:      the process crashed (",
		"here:      accepted; afterwards the context gives error 700 CUDA_ERROR_ILLEGAL_ADDRESS\n",
		"here:      100, for this device\n    simulator: 0, for nobody\n",
		"here:      could not be asked: it needs two devices\n",
		"[same] answers: Well?\n    here:      yes\n",
		"answers: 1 as on the simulator, 3 different (crashes, faults, attribute/118), 1 not asked (multicast/release)\n",
	} {
		assert.Contains(t, report.String(), want)
	}
}

func TestAHangIsAnAnswer(t *testing.T) {
	verdict, answer := hanging.run(t.Context(), patience)
	assert.Equal(t, differs, verdict)
	assert.Contains(t, answer, "the process gave no answer within 500ms")
}

func TestWhatTheTimeLeavesOutIsListed(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), patience/5)
	defer stop()
	var report strings.Builder
	assert.ErrorContains(t, askAll(ctx, &report, []probe{hanging, answering}, time.Minute), "no question could be asked")
	assert.Equal(t, 2, strings.Count(report.String(), "could not be asked: the time ran out"))
}
