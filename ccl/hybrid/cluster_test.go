//go:build integration

package hybrid_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/internal/testutil"
)

// startCluster puts ranks 0 and 3 on one machine, 1 and 4 on the next, and 2 alone.
func startCluster(t *testing.T) ([]*testutil.Machine, []*testutil.Process) {
	machines, ranks := testutil.StartCluster(t, "loop", []int{0, 1, 2, 0, 1}, silence)
	awaitLoops(t, ranks)
	return machines, ranks
}

func TestClusterNamesALostRank(t *testing.T) {
	for signal, want := range map[syscall.Signal]string{syscall.SIGKILL: died, syscall.SIGSTOP: silent} {
		for _, victim := range []int{0, 2, 4} {
			t.Run(fmt.Sprint(signal, victim), func(t *testing.T) {
				_, ranks := startCluster(t)
				ranks[victim].Signal(signal)
				for rank, p := range ranks {
					if rank != victim {
						assert.Contains(t, p.Finish(1), fmt.Sprintf(want, victim))
					}
				}
			})
		}
	}
}

func TestClusterNamesARankBeyondACutLink(t *testing.T) {
	for cut := range 3 {
		t.Run(fmt.Sprint("machine ", cut), func(t *testing.T) {
			machines, ranks := startCluster(t)
			machines[cut].Cut()
			for rank, p := range ranks {
				var beyond []byte
				for other := range ranks {
					if (other%3 == cut) != (rank%3 == cut) {
						beyond = fmt.Append(beyond, other)
					}
				}
				assert.Regexp(t, "rank ["+string(beyond)+"]: has been silent for 3s", p.Finish(1), "rank %d", rank)
			}
		})
	}
}
