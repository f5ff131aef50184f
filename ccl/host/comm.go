package host

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/symmem"
)

// comm is one rank of a communicator. One call runs at a time, in the order of turns, and takes
// no lock. queueMu and windowsMu are never held together.
type comm struct {
	config      driver.Config
	rank, ranks int
	layout
	control *symmem.Memory
	areas   []unsafe.Pointer
	policy  wait.Policy

	// Calls take numbered turns when they are made, and run in that order.
	turns    atomic.Uint64
	finished wait.Counter
	queueMu  sync.Mutex
	spare    []*batch
	// These count batches.
	begun, succeeded atomic.Uint64

	windowsMu sync.Mutex
	windowIDs uint64
	windows   atomic.Pointer[windowSet]
	inUse     atomic.Pointer[windowSet] // by the running call

	// The rest belongs to the call whose turn it is.
	round, progress  uint64
	offered          places
	from, to         []unsafe.Pointer // each rank's input and output, on the inline and direct routes
	sources, targets []unsafe.Pointer
	recorder         *recorder.Recorder
	brief            bool         // the latest collective was small, and hardly waited
	unlogged         *driver.Call // until its first round is posted
	yielded          bool         // in the latest round
	throughCache     bool
	contended        bool // some rank said so in the last call, which all ranks know alike
	saidContended    bool
	tuners           [2][driver.AllToAllV + 1][tunedSizes]tuner // staged, and direct
	transfers        []transfer
	blocked          [][2]bool
}

var _ interface {
	driver.Comm
	driver.Allocator
	driver.Registrar
	driver.WindowRegistrar
	driver.Announcer
	driver.Tracker
	recorder.Direct
} = (*comm)(nil)

func (c *comm) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	if stream != nil {
		return c.queue(calls, stream)
	}
	return c.runInTurn(ctx, c.turns.Add(1)-1, calls)
}

// RunDirect puts off the logging only of a collective that can be offered at once.
func (c *comm) RunDirect(ctx context.Context, calls []driver.Call, r *recorder.Recorder) error {
	turn := c.turns.Add(1) - 1
	if c.finished.Load() < turn || isMessage(&calls[0]) || c.area(c.rank).failed.Load() {
		r.Log(&calls[0])
		return c.runInTurn(ctx, turn, calls)
	}
	defer c.finished.Increment()
	c.recorder, c.unlogged = r, &calls[0]
	c.brief = false
	if err := c.collective(ctx, &calls[0]); err != nil {
		return wait.Ended(ctx, c.Err())
	}
	if c.brief {
		r.Brief()
	}
	return nil
}

func (c *comm) Announce(ctx context.Context, kind driver.Kind) error {
	return c.Run(ctx, []driver.Call{{Kind: kind}}, nil)
}

func (c *comm) runInTurn(ctx context.Context, turn uint64, calls []driver.Call) error {
	defer c.finished.Increment()
	err := c.awaitTurn(ctx, turn)
	if err == nil {
		err = c.run(ctx, calls)
	}
	if err != nil {
		c.fail(ctx, err)
		return wait.Ended(ctx, c.Err())
	}
	return nil
}

// awaitTurn looks for a failure last: calls that give up are counted as finished out of turn.
func (c *comm) awaitTurn(ctx context.Context, turn uint64) error {
	if c.finished.Load() < turn {
		err := wait.Until(ctx, func() (bool, error) { return c.finished.Load() >= turn, c.Err() },
			func(time.Duration) { c.finished.Sleep(turn, wait.MaxSleep) })
		if err != nil {
			return err
		}
	}
	return c.checkFailed()
}

func (c *comm) run(ctx context.Context, calls []driver.Call) error {
	for i := range calls {
		if isMessage(&calls[i]) {
			c.transfers = append(c.transfers, transfer{call: &calls[i]})
		}
	}
	if len(c.transfers) > 0 {
		if err := c.exchangeMessages(ctx); err != nil {
			return err
		}
	}
	for i := range calls {
		if call := &calls[i]; !isMessage(call) {
			if err := c.collective(ctx, call); err != nil {
				return err
			}
		}
	}
	return nil
}

// idle waits for every call that has been made so far.
func (c *comm) idle(ctx context.Context) error {
	turns := c.turns.Load()
	return wait.For(ctx, func() bool { return c.finished.Load() >= turns })
}

// fail aborts the communicator for a call that has begun.
func (c *comm) fail(ctx context.Context, err error) {
	if c.Err() == nil {
		err = c.config.Explain(ctx, err)
	}
	c.Abort(err)
}

func (c *comm) Abort(cause error) {
	c.control.Abort(cause)
	c.wakeAll()
}

func (c *comm) Err() error { return c.control.Err() }

func (c *comm) Finalize(ctx context.Context) error {
	if err := c.idle(ctx); err != nil {
		return err
	}
	c.area(c.rank).closed.Store(1)
	c.wakeAll()
	return nil
}

func (c *comm) Close() error { return c.control.Close() }
