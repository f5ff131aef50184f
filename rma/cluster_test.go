//go:build integration

package rma_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/internal/testutil"
)

func TestClusterNeverSeesASignalBeforeItsData(t *testing.T) {
	requireRounds(t, map[string]int{"flat": 1_000_000, "mapped": 1_000_000, "slice": 1_000_000, "tcp": 100_000})
}

// The ring has flat and routed hops in turn.
var homes = []int{0, 0, 1, 1, 2}

func startCluster(t *testing.T) ([]*testutil.Machine, []*testutil.Process) {
	return testutil.StartCluster(t, "ring", homes, silence)
}

func TestClusterNamesALostRank(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		for _, victim := range []int{0, 2, 4} {
			t.Run(fmt.Sprint(signal, victim), func(t *testing.T) {
				_, ranks := startCluster(t)
				requireNamed(t, ranks, victim, signal)
			})
		}
	}
}

func TestClusterNamesARankBeyondACutLink(t *testing.T) {
	for cut, sides := range [][2]string{{"01", "234"}, {"23", "014"}, {"4", "0123"}} {
		t.Run(fmt.Sprint("machine ", cut), func(t *testing.T) {
			machines, ranks := startCluster(t)
			awaitTokens(t, ranks)
			machines[cut].Cut()
			for rank, p := range ranks {
				beyond := sides[0]
				if homes[rank] == cut {
					beyond = sides[1]
				}
				assert.Regexp(t, "rank ["+beyond+"]: has been silent for 3s", p.Finish(1), "rank %d", rank)
			}
		})
	}
}
