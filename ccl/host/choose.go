package host

import (
	"context"
	"math/bits"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/wait"
)

const (
	// largeFrom is the size from which the direct route is tuned too, and the attached one is tried.
	largeFrom = 256 << 10
	// tunedSizes is the number of doublings from streamedStage that have a tuner of their own.
	tunedSizes = 12
)

// runTuned runs a call in the way that rank 0 has chosen, and tells its tuner the cost.
func (c *comm) runTuned(ctx context.Context, call *driver.Call, run func(*comm, context.Context, *driver.Call) error) error {
	if c.tuner == nil {
		return run(c, ctx, call)
	}
	began := wait.Cycles()
	err := run(c, ctx, call)
	c.tuner.record(float64(max(int64(wait.Cycles()-began), 1))/float64(bufferSize(call)), c.ways)
	return err
}

// choose is for rank 0, which picks the way for all where that is in doubt.
func (c *comm) choose(call *driver.Call, closed flags) way {
	size, route := bufferSize(call), 0
	mayAttach := closed&noAttach == 0
	c.ways = stagedWays
	switch {
	case size < largeFrom:
		mayBeInline := closed&noInline == 0 && call.Send.Len() > 0
		if size < streamedStage || mayBeInline || closed&noDirect == 0 {
			return streamed
		}
	case closed&noDirect == 0 && (call.Send.Len() > 0 || !mayAttach): // with no input, it cannot know of a window
		route = 1
	case mayAttach && call.Kind == driver.Broadcast && size <= fewStages:
		c.ways = allWays
	case mayAttach:
		c.ways = wholeWays
	}
	if c.ways == stagedWays && c.streams(call) {
		return streamed
	}
	c.tuner = &c.tuners[route][call.Kind][sizeClass(size)]
	if c.tuner.costs == [allWays]float64{} && c.ways > stagedWays {
		c.tuner.kept = attached
	}
	if way := c.tuner.next(); int(way) < c.ways {
		return way
	}
	*c.tuner = tuner{} // that way has closed
	return streamed
}

func sizeClass(size int) int { return min(bits.Len(uint(size/streamedStage)), tunedSizes) - 1 }
