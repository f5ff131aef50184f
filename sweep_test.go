//go:build integration

package halyard_test

import (
	cryptorand "crypto/rand"
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/p2p"
)

var allPairs = flag.Bool("all-pairs", false, "kill every pair of ranks at every pair of steps, not a sample")

// simulated returns a platform whose variables only its own processes get.
func simulated(t *testing.T, backends ...string) platform {
	before := os.Environ()
	require.NoError(t, sim.Install())
	p := platform{backends: backends, env: os.Environ()}
	os.Clearenv()
	for _, entry := range before {
		name, value, _ := strings.Cut(entry, "=")
		require.NoError(t, os.Setenv(name, value)) //nolint:usetesting // it restores the variable
	}
	return p
}

func TestClusterKillsAtEveryStep(t *testing.T) {
	pairs := 25
	if *allPairs {
		pairs = math.MaxInt
	}
	random := rand.New(rand.NewPCG(*sweepSeed, 0))
	for _, p := range []platform{onHost, {backends: onHost.backends, transport: p2p.TCP}, simulated(t, "cuda"), simulated(t, "cuda", "maca")} {
		var trials []trial
		for _, change := range []string{"shrink", "grow"} {
			trials = slices.Concat(trials, singleKills(change, random), sample(random, doubleKills(change), pairs))
		}
		p.sweep(t, trials)
	}
}

// A death lands there only by chance, so the newcomer's call fails in its place.
func TestClusterAnAbandonedSetUpKeepsOneThread(t *testing.T) {
	p, name := simulated(t, "maca"), cryptorand.Text()
	members := make([]*testutil.Process, 2)
	for id := range members {
		members[id] = p.start(t, role{ID: id, GrowTo: 3, Script: []string{"grow", "settle"}}, testutil.Place(name, id, 2))
	}
	newcomer := p.start(t, role{ID: 2}, append(joining(name), "HALYARD_SIM_FAIL=mcclCommInitRank=2"))
	expect(t, "started", members[0], members[1], newcomer)
	failed := finish(t, newcomer)
	assert.Contains(t, failed.Error, "mcclCommInitRank failed")
	assert.Zero(t, failed.Blocked)
	for _, member := range members {
		r := finish(t, member)
		assert.Equal(t, failed.History, r.History)
		assert.Equal(t, []int{0, 1}, r.Members)
		assert.Equal(t, 1, r.Blocked)
	}
}
