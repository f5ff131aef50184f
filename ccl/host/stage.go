package host

import (
	"context"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/simd"
)

// stageOrder says which stage is whose. It changes with each round that uses them.
type stageOrder uint8

const (
	// alternate has each rank take its other stage, which all have finished reading.
	alternate stageOrder = 1 << iota
	// trade has each of two ranks take the one that it has just read. Those lines are in its
	// cache, while lines that the peer read last would have to be fetched back. So a rank never
	// reads what it has staged, and writes no place before it has read what the peer left there.
	trade
)

// nextOrder is that of the coming round.
func (c *comm) nextOrder() stageOrder {
	if c.ranks == 2 && !c.streaming {
		return c.order ^ trade
	}
	return c.order ^ alternate
}

func (c *comm) stage(rank int, order stageOrder) *[stageSize]byte {
	return &c.area(rank ^ int(order/trade)).stages[order&alternate]
}

// toStage returns a place on the stage that this rank fills for the coming round.
func (c *comm) toStage(offset int) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(c.stage(c.rank, c.nextOrder())), offset)
}

// staged returns a place on a rank's stage of the round that has just completed.
func (c *comm) staged(rank, offset int) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(c.stage(rank, c.order)), offset)
}

// spacing is the distance on a stage between the pieces for different ranks. Two ranks that stage
// nothing but a piece for each other use one place, which is then the one that they have just read.
func (c *comm) spacing(call *driver.Call) int {
	if c.ranks == 2 && call.Kind != driver.AllReduce && call.Kind != driver.Reduce {
		return 0
	}
	return c.piece
}

// stagedRound passes on what the ranks have staged, unless ctx has ended.
func (c *comm) stagedRound(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := c.meet(ctx, terms{flags: onStage})
	return err
}

// copyOut copies a range of a buffer to a stage.
func (c *comm) copyOut(stage, buffer unsafe.Pointer, s byteRange) {
	if s.size > 0 {
		simd.Copy(stage, unsafe.Add(buffer, s.offset), s.size, c.streamsToStage(s.size))
	}
}

// streamsToStage reports whether a piece of that size bypasses the cache.
func (c *comm) streamsToStage(size int) bool { return c.streaming && size >= streamedStage }
