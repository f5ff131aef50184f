package host

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/testutil"
)

var testLogger = slog.New(slog.DiscardHandler)

// keepTo has every tuner choose the way, where the call allows it.
func (c *comm) keepTo(w way) {
	for kind := range c.tuners[0] {
		for size := range c.tuners[0][kind] {
			c.tuners[0][kind][size] = tuner{kept: w, costs: [allWays]float64{1e9, 1e9, 1e9, 1e9}}
		}
	}
}

const largeBlock = 150_001

func TestMovesAgreeWhicheverWayTheTunerChooses(t *testing.T) {
	onRanks(t, 3, func(c *comm) {
		for w := range way(allWays) {
			c.keepTo(w)
			checkMoves(t, c, largeBlock, 1)
			hasRead := c.attachment.pids[(c.rank+1)%c.ranks] != 0
			assert.Equal(t, w >= attached, hasRead, "way %d", w)
		}
		assert.False(t, c.attachment.refused)
	})
}

// A process id of another namespace names some other process, or none.
func TestRanksThatCannotAttachStageTheSameCall(t *testing.T) {
	for name, spoil := range map[string]func(*identity){
		"no process":    func(id *identity) { id.pid = 1 << 30 },
		"another token": func(id *identity) { id.token++ },
	} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, 3, func(c *comm) {
				if c.rank == 1 {
					spoil(&c.area(c.rank).identity)
				}
				for w := attached; w <= split; w++ {
					c.attachment.refused = false
					c.keepTo(w)
					checkMoves(t, c, largeBlock, 1)
					assert.True(t, c.attachment.refused)
				}
			})
		})
	}
}

func TestAWindowDoesNotKeepOtherMemoryFromBeingAttached(t *testing.T) {
	onRanks(t, 2, func(c *comm) {
		testutil.Made(c.WindowRegister(t.Context(), testutil.Made(c.MemAlloc(4096))(t).Span(), driver.WindowOptions{}))(t)
		run(t, c, driver.Call{Kind: driver.Broadcast, Type: driver.Float32, Count: largeBlock, Peer: 1}, make([]float32, c.rank*largeBlock), largeBlock)
		assert.Equal(t, c.rank == 0, c.attachment.pids[1] != 0)
	})
}
