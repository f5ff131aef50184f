package lifeline

import (
	"time"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health/pulse"
)

// refreshTimeout is how much later than the hub's report of a loss its reason may arrive.
const refreshTimeout = 500 * time.Millisecond

// Heartbeats is the [Detector] between machines. Any note means that the rank has left.
type Heartbeats struct{ *pulse.Pulse }

// Leave implements [Detector].
func (h Heartbeats) Leave() { h.Post([]byte{0}) }

// Refresh also waits until the status is forwarded, since the caller may exit next.
func (h Heartbeats) Refresh(rank int) {
	wait.AtMost(refreshTimeout, func() bool { return h.Status(rank) != Status{} && h.Sent() }) // on a timeout, the rank counts as dead
}

// Status implements [Detector].
func (h Heartbeats) Status(rank int) Status {
	status, note := h.Lookup(rank)
	return Status{Gone: status != pulse.Alive, Left: status == pulse.Left || note != nil, Silent: status == pulse.Silent}
}
