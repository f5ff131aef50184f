package hybrid

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/streamq"
)

// gpu orders the calls of a device whose memory the CPU cannot reach. Only their callers
// call the driver, and the worker that runs their steps never does.
type gpu struct {
	*comm
	// turn is held while a call is queued, and until it has finished if it blocks.
	turn  chan struct{}
	own   *device.Stream // for blocking calls
	chain streamq.Chain
	steps streamq.Queue[step]
	// succeeded is the count of calls on streams that were last seen to have left them without a failure.
	succeeded      atomic.Uint64
	islandAverages bool
	// These are pinned words. A failed step opens its gate all the same, and the island then shares its
	// slice. Between machines that may be faster than the abort, so each collective ends by sharing ownFailed.
	ownFailed, anyFailed device.Span
}

func flagIn(word device.Span) *atomic.Uint32 { return (*atomic.Uint32)(word.UnsafePointer()) }

func (g *gpu) shareFailure() {
	g.onIsland(func(group *ccl.Group) { group.AllReduce(g.ownFailed, g.anyFailed, ccl.Uint32, ccl.Max) })
}

func (c *comm) openGPU() error {
	const words = 4
	g := &gpu{comm: c, turn: make(chan struct{}, 1)}
	pinned, err := streamq.NewWords(c.device, words)
	if err != nil {
		return err
	}
	c.life.Defer(pinned.Close)
	flags, err := c.device.Alloc(device.PinnedMemory, 8)
	if err != nil {
		return err
	}
	c.life.Defer(flags.Close)
	g.ownFailed, g.anyFailed = flags.Span().Slice(0, 4), flags.Span().Slice(4, 4)
	flagIn(g.ownFailed).Store(0)
	flagIn(g.anyFailed).Store(0)
	g.own, err = c.device.NewStream()
	if err != nil {
		return err
	}
	c.life.Defer(g.own.Close)
	c.gpu = g
	return cmp.Or(g.chain.Init(pinned), g.steps.Init(pinned, streamq.Owner[step]{Alive: c.alive, Err: c.Err, Run: g.runGated}))
}

func (g *gpu) run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	select {
	case g.turn <- struct{}{}:
	case <-ctx.Done():
		return g.fail(ctx, ctx.Err())
	}
	defer func() { <-g.turn }()
	err := g.Err()
	if err == nil && stream == nil {
		err = g.runBlocking(ctx, calls)
	} else if err == nil {
		err = g.enqueue(ctx, calls, stream)
	}
	if err != nil {
		err = g.fail(ctx, err)
	}
	if err != nil && stream == nil {
		// Its gates are opening, and what lies behind them may write to the caller's memory.
		wait.AtMost(g.device.Options().CloseTimeout, g.own.IsIdle)
	}
	return err
}

func (g *gpu) enqueue(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	if err := g.chain.Enter(stream); err != nil {
		return err
	}
	if err := g.issue(ctx, calls, stream); err != nil {
		return err
	}
	return g.chain.Leave(ctx, stream)
}

func (g *gpu) runBlocking(ctx context.Context, calls []driver.Call) error {
	err := g.own.Submit(g.comm, nil, func() error {
		if err := g.chain.Follow(g.own); err != nil {
			return err
		}
		return g.issue(ctx, calls, g.own)
	})
	if err != nil {
		return err
	}
	return g.own.Wait(ctx)
}

func (g *gpu) runGated(ctx context.Context, s *step, skip error) error {
	err := g.runStep(ctx, s, skip)
	if err != nil && g.island != nil {
		flagIn(g.ownFailed).Store(1)
		g.island.Abort(err) // before the gate opens, for the ranks of this machine
	}
	return err
}

// isTainted reports whether the island has shared a slice whose step failed.
func (g *gpu) isTainted() bool {
	if g.anyFailed.Hold() != nil {
		return false
	}
	defer g.anyFailed.Release()
	return flagIn(g.anyFailed).Load() != 0
}

// warmUp makes the island's calls that follow a gate. NCCL connects for each algorithm on its
// first use, and waits for the device to do so, which would have that call wait for all islands.
func (g *gpu) warmUp(ctx context.Context) error {
	ranks := len(g.islandRanks())
	for _, size := range []int{4, shortestSlice, g.chunkBytes() / ranks &^ 3} {
		size = min(size, g.chunkBytes()/ranks&^3)
		piece, whole := g.terms.Slice(0, size), g.scratch.Slice(0, ranks*size)
		err := cmp.Or(
			g.island.AllGather(ctx, piece, whole, ccl.Uint8, nil),
			g.island.Broadcast(ctx, piece, piece, ccl.Uint8, 0, nil),
			g.island.ReduceScatter(ctx, whole, piece, ccl.Uint8, ccl.Max, nil))
		if err != nil {
			return err
		}
	}
	// An old library refuses an average on all ranks, and stays usable.
	word := g.terms.Slice(0, 4)
	err := g.island.AllReduce(ctx, word, word, ccl.Float32, ccl.Avg, nil)
	g.islandAverages = err == nil
	if errors.Is(err, errs.ErrNotSupported) {
		return nil
	}
	return err
}

func (g *gpu) progress() (begun, finished uint64) {
	_, entered, left := g.chain.Progress()
	if g.Err() == nil {
		g.succeeded.Store(left)
	}
	return entered, g.succeeded.Load()
}

// idle leaves it to the device to find out whether a stream that has failed still runs.
func (g *gpu) idle(ctx context.Context) error {
	queued, _, _ := g.chain.Progress()
	err := wait.For(ctx, func() bool {
		_, _, left := g.chain.Progress()
		return left >= queued || g.Err() != nil
	})
	return cmp.Or(err, g.steps.Turns.AwaitIdle(ctx))
}
