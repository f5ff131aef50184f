package sim

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/halyard/halyard/internal/testutil"
)

const queuesVariable = "HALYARD_SIM_QUEUES"

// OneQueue is the setting under which all streams of a device run in order of submission.
const OneQueue = queuesVariable + "=1"

// WithQueues reports whether the test is to go on in this process, whose devices then have
// that many queues. Otherwise it has run the test in such a process, as [testutil.Apart] does.
func WithQueues(t *testing.T, count int) bool {
	wanted := strconv.Itoa(count)
	return cmp.Or(os.Getenv(queuesVariable), "8") == wanted || testutil.Apart(t, queuesVariable+"="+wanted)
}

// ForQueues runs the test with 8 queues and with 1. Processes that it starts inherit the number.
func ForQueues(t *testing.T, test func(t *testing.T)) {
	for _, count := range []int{8, 1} {
		t.Run(fmt.Sprintf("queues=%d", count), func(t *testing.T) {
			if WithQueues(t, count) {
				test(t)
			}
		})
	}
}
