package hybrid

import (
	"context"
	"sync"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/hybrid/internal/network"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/cluster/health/board"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/internal/cluster/streamq/callq"
	"github.com/halyard/halyard/p2p"
)

// comm is one rank of a communicator.
//
// One call at a time is issued, and owns the pipeline. One step at a time runs, and owns the team
// and the network. On the CPU these are one goroutine. The only lock is a GPU's turn.
type comm struct {
	life         lifetime.Handle
	config       driver.Config
	device, host *device.Device
	rank, ranks  int
	topology
	island   *ccl.Comm // nil on an island of one
	network  *network.Network
	board    *board.Board
	recorder *recorder.Recorder

	// alive is cancelled once the watcher has seen a failure.
	alive context.Context

	calls callq.Queue // on the CPU
	gpu   *gpu        // nil there

	pipeline
	team  team
	spill spill
	// These run the messages between islands while the caller runs those within its own.
	exchangeBeside func()
	beside         sync.WaitGroup
	besideErr      error
}

var _ interface {
	driver.Comm
	driver.Allocator
	driver.Registrar
	driver.WindowRegistrar
	driver.Announcer
	driver.Tracker
	driver.Transporter
	driver.Router
} = (*comm)(nil)

func (c *comm) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	if c.gpu != nil {
		return c.gpu.run(ctx, calls, stream)
	}
	return c.calls.Run(ctx, calls, stream)
}

func (c *comm) runOnCPU(ctx context.Context, calls []driver.Call) error {
	if err := c.issue(ctx, calls, nil); err != nil {
		return err
	}
	return c.network.Flush(ctx, c.hasServed)
}

// runStep is for a step that runs apart from the goroutine that issues the call. If err is set, it is skipped.
func (c *comm) runStep(ctx context.Context, s *step, err error) error {
	if err == nil {
		err = c.team.run(ctx, s)
	}
	if err == nil {
		err = c.network.Flush(ctx, c.hasServed) // the NIC may still be reading the stage
	}
	if err != nil {
		return c.fail(ctx, err)
	}
	return nil
}

// issue runs the calls on the CPU, or queues them on a GPU's stream.
func (c *comm) issue(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	c.ctx, c.stream = ctx, stream
	c.sendAndReceive(calls)
	for i := range calls {
		if !isMessage(&calls[i]) {
			c.collective(&calls[i])
		}
	}
	return c.finishIssue()
}

// collective has every rank hear from every other, directly or not, so that none succeeds if their
// calls differ. Within a machine, package ccl has compared them.
func (c *comm) collective(call *driver.Call) {
	c.collectives++ // calls that differ may use different channels, where a later one must not pass for this one
	c.call, c.signature = call, recorder.Signature(call)+c.collectives
	c.size = call.Type.Size()
	switch {
	case call.Kind >= driver.Barrier:
		c.barrier()
	case call.Count == 0 && call.Kind != driver.AllToAllV:
		c.barrierBetweenMachines()
	case call.Kind == driver.AllReduce || call.Kind == driver.Reduce:
		c.reduce()
	case call.Kind == driver.ReduceScatter:
		c.reduceScatter()
	case call.Kind == driver.Broadcast:
		c.broadcast()
	case call.Kind == driver.AllGather:
		c.allGather()
	case call.Kind.Rooted():
		c.barrierBetweenMachines()
		c.exchangeBlocks()
	default:
		c.exchangeBlocks()
	}
	c.drain()
	if c.gpu != nil && c.isWide {
		c.gpu.shareFailure()
	}
}

func (c *comm) Announce(ctx context.Context, kind driver.Kind) error {
	return c.Run(ctx, []driver.Call{{Kind: kind}}, nil)
}

func (c *comm) Progress() (begun, finished uint64) {
	if c.gpu != nil {
		return c.gpu.progress()
	}
	return c.calls.Progress()
}

func (c *comm) Transports() []p2p.Transport { return c.network.Transports() }

func (c *comm) Route(ctx context.Context, rank int) (driver.Route, error) {
	switch {
	case c.places[rank].island != c.ownIsland:
		route, err := c.network.Route(ctx, rank)
		return driver.Route{Library: bridge{}.Name(), Transport: route.Transport, Path: string(route.Path), Reason: route.Reason}, err
	case c.island != nil:
		return driver.Route{Library: c.island.Library(), Reason: "the rank is in this one's island"}, nil
	default:
		return driver.Route{Library: bridge{}.Name(), Reason: "it is this rank"}, nil
	}
}

// idle waits for every call that has been made so far.
func (c *comm) idle(ctx context.Context) error {
	if c.gpu != nil {
		return c.gpu.idle(ctx)
	}
	return c.calls.Turns.AwaitIdle(ctx)
}

func (c *comm) Finalize(ctx context.Context) error {
	err := c.idle(ctx)
	if err == nil && c.gpu != nil {
		err = c.gpu.steps.AwaitIdle(ctx)
	}
	if err == nil {
		c.board.Finalize()
	}
	return err
}

func (c *comm) Close() error { return c.life.Close() }
