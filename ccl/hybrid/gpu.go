package hybrid

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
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
	succeeded atomic.Uint64
}

func (c *comm) openGPU() error {
	const words = 4
	g := &gpu{comm: c, turn: make(chan struct{}, 1)}
	pinned, err := streamq.NewWords(c.device, words)
	if err != nil {
		return err
	}
	c.life.Defer(pinned.Close)
	g.own, err = c.device.NewStream()
	if err != nil {
		return err
	}
	c.life.Defer(g.own.Close)
	c.gpu = g
	return cmp.Or(g.chain.Init(pinned), g.steps.Init(pinned, streamq.Owner[step]{Alive: c.alive, Err: c.Err, Run: g.runStep}))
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
