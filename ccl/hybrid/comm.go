package hybrid

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health/board"
	"github.com/halyard/halyard/internal/cluster/peers"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/internal/cluster/streamq"
	"github.com/halyard/halyard/p2p"
)

// comm is one rank of a communicator.
//
// Calls run one at a time, in the order of their turns, and only the running call uses the
// pipeline slots. The only locks are the queue's: placing, then mu.
type comm struct {
	life        lifetime.Handle
	config      driver.Config
	device      *device.Device
	rank, ranks int
	topology
	island   *ccl.Comm // nil on an island of one
	mesh     *peers.Mesh
	board    *board.Board
	gates    *streamq.Pool
	recorder *recorder.Recorder

	// alive is cancelled once the watcher has seen a failure and stopped all traffic.
	alive context.Context

	// Calls take numbered turns when they are made, and run in that order.
	turns    atomic.Uint64
	finished wait.Counter
	queue    queue

	// These belong to the call whose turn it is.
	slots    [2]pipelineSlot
	messages []message
	workers  sync.WaitGroup
	stage    device.Span // for package average
	widened  []extent    // the parts of an average that need a wide sum
}

var _ interface {
	driver.Comm
	driver.Allocator
	driver.Registrar
	driver.WindowRegistrar
	driver.Announcer
	driver.Tracker
	driver.Transporter
} = (*comm)(nil)

func (c *comm) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	if stream != nil {
		return c.enqueue(calls, stream)
	}
	return c.inTurn(ctx, c.turns.Add(1)-1, func() error { return c.run(ctx, calls) })
}

// inTurn aborts the communicator if the work fails or is cancelled.
func (c *comm) inTurn(ctx context.Context, turn uint64, work func() error) error {
	defer c.finished.Increment()
	// The error is read last: cancelled calls are counted as finished out of turn.
	err := wait.Until(ctx, func() (bool, error) { return c.finished.Load() >= turn, c.Err() },
		func(time.Duration) { c.finished.Sleep(turn, wait.MaxSleep) })
	if err == nil {
		err = work()
	}
	if err != nil {
		return c.fail(ctx, err)
	}
	return nil
}

func (c *comm) run(ctx context.Context, calls []driver.Call) error {
	for i := range calls {
		switch call := &calls[i]; call.Kind {
		case driver.Send:
			c.messages = append(c.messages, message{peer: call.Peer, span: call.Send, signature: recorder.Signature(call), outgoing: true})
		case driver.Recv:
			c.messages = append(c.messages, message{peer: call.Peer, span: call.Recv, signature: recorder.Signature(call)})
		default:
		}
	}
	if err := c.sendRecv(ctx, userChannel); err != nil {
		return err
	}
	for i := range calls {
		if call := &calls[i]; call.Kind != driver.Send && call.Kind != driver.Recv {
			if err := c.collective(ctx, *call); err != nil {
				return err
			}
		}
	}
	return nil
}

// collective has every rank hear from every other, directly or not, so that none succeeds if their
// calls differ. Within a machine, package ccl has compared them.
func (c *comm) collective(ctx context.Context, call driver.Call) error {
	signature := recorder.Signature(&call)
	movesNothing := call.Count == 0 && call.Kind != driver.AllToAllV
	partial := call.Kind == driver.Broadcast || call.Kind == driver.Gather || call.Kind == driver.Scatter
	if call.Kind >= driver.Barrier || (movesNothing || partial) && c.config.Group.Machines() > 1 {
		word := c.slots[0].scratch.Slice(0, 1)
		if err := c.move(ctx, driver.Call{Kind: driver.Barrier, Type: driver.Uint8, Count: 1, Send: word, Recv: word}, signature); err != nil {
			return err
		}
	}
	if movesNothing {
		return nil
	}
	return c.move(ctx, call, signature)
}

func (c *comm) move(ctx context.Context, call driver.Call, signature uint64) error {
	for i := range c.slots {
		c.slots[i].call, c.slots[i].signature = call, signature
	}
	switch call.Kind {
	case driver.Gather, driver.Scatter, driver.AllToAll, driver.AllToAllV:
		return c.exchange(ctx, &call)
	case driver.Broadcast:
		return c.pipeline(ctx, broadcasting, call.Count)
	case driver.AllGather:
		return c.pipeline(ctx, gathering, call.Count)
	default:
		return c.reduce(ctx, call)
	}
}

func (c *comm) Announce(ctx context.Context, kind driver.Kind) error {
	return c.Run(ctx, []driver.Call{{Kind: kind}}, nil)
}

func (c *comm) Transports() (names []p2p.Transport) {
	for transport, totals := range c.mesh.Stats().Transports {
		if totals.Transfers > 0 {
			names = append(names, transport)
		}
	}
	slices.Sort(names)
	return names
}

// idle waits for every call that has been made so far.
func (c *comm) idle(ctx context.Context) error {
	turns := c.turns.Load()
	return wait.For(ctx, func() bool { return c.finished.Load() >= turns })
}

func (c *comm) Finalize(ctx context.Context) error {
	if err := c.idle(ctx); err != nil {
		return err
	}
	c.queue.worker.Wait()
	c.board.Finalize()
	return nil
}

func (c *comm) Close() error { return c.life.Close() }
