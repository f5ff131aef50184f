package ccl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/job"
)

// Comm is one rank of a communicator. Its calls run one after another, in the order
// in which they were made, on whichever goroutines and streams. Any goroutine may call
// it: the driver keeps that order, and a Comm holds no lock while it calls the driver.
type Comm struct {
	life           lifetime.Handle
	group          *job.Group
	device         *device.Device
	hostAccessible bool
	options        Options
	agreement
	drv   driver.Comm
	short recorder.Direct // drv, if it is one
	// recorder is nil in a communicator that the bridge has made for an island, whose calls are steps of the bridge's.
	recorder *recorder.Recorder
	closeErr atomic.Pointer[error] // what the recorder has found while closing

	workspace  *device.Workspace             // of the stages
	spare      atomic.Pointer[Group]         // reused, so that calls allocate nothing
	stage      atomic.Pointer[device.Buffer] // an idle staging buffer
	busyStages sync.Map                      // those that a failed call may still use
	registered registered
	graphs     graphs
	messenger  *messenger
}

// Rank returns this rank's number.
func (c *Comm) Rank() int { return c.group.Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.group.Size() }

// Device returns this rank's device.
func (c *Comm) Device() *device.Device { return c.device }

// Library returns the name of the collective library.
func (c *Comm) Library() string { return c.driver.Name() }

// Transports names the transports of package p2p that have carried this rank's data so
// far. There are none where one library serves all ranks.
func (c *Comm) Transports() []Transport {
	if transporter, ok := c.drv.(driver.Transporter); ok {
		return transporter.Transports()
	}
	return nil
}

// Route says which library, transport and path carry the data between this rank and another, and
// why. It is local, but may connect to the rank.
func (c *Comm) Route(ctx context.Context, rank int) (Route, error) {
	if err := c.life.Hold(); err != nil {
		return Route{}, c.wrap("Route", err)
	}
	defer c.life.Release()
	router, routes := c.drv.(driver.Router)
	switch {
	case rank < 0 || rank >= c.Size():
		return Route{}, c.wrap("Route", invalid("there is no rank %d among %d", rank, c.Size()))
	case c.drv.Err() != nil:
		return Route{}, c.wrap("Route", c.drv.Err())
	case !routes:
		return Route{Library: c.Library(), Reason: "it serves all ranks"}, nil
	}
	route, err := router.Route(ctx, rank)
	return route, c.wrap("Route", err)
}

// Supports says whether every rank's library has the capability, or why not.
func (c *Comm) Supports(capability device.Capability) device.Support {
	if support, known := c.support[capability]; known {
		return support
	}
	return device.Support{Reason: fmt.Sprintf("%s is not a capability of collective libraries", input.Quote(string(capability)))}
}

func (c *Comm) require(capability device.Capability) error {
	if support := c.support[capability]; !support.Supported {
		return errs.New(errs.ErrNotSupported, "%s is not supported: %s", capability, support.Reason)
	}
	return nil
}

// Abort fails the communicator on all ranks: their calls, in progress or to come,
// return an error of class [errs.ErrAborted] with this cause. It must still be closed.
func (c *Comm) Abort(cause error) {
	if cause != nil {
		cause = fmt.Errorf("%w", cause) // any rank that it names may be one of another group
	}
	c.drv.Abort(cause)
	_ = c.Err() // which Close then need not report
}

// Blame is [Comm.Abort] for a failure that another rank has caused. The error names that rank or,
// with [AnyRank], the one that [Comm.Explain] would.
func (c *Comm) Blame(rank int, cause error) {
	if rank >= 0 && rank < c.Size() {
		c.drv.Abort(health.Of(c.group).Blame(rank, cmp.Or(cause, errNoCause)))
	} else {
		c.drv.Abort(c.explain(cause))
	}
	_ = c.Err() // which Close then need not report
}

// Explain is for a goroutine that has waited too long for this rank's calls. It adds to the cause
// which rank holds them up, and disturbs none. It may take two seconds.
func (c *Comm) Explain(cause error) error {
	return c.wrap("Explain", cmp.Or(c.drv.Err(), c.explain(cause)))
}

func (c *Comm) explain(cause error) error {
	ended, end := context.WithCancelCause(context.Background())
	end(cmp.Or(cause, errNoCause))
	return c.recorder.Explain(ended, ended.Err())
}

var errNoCause = errors.New("no cause was given")

// Err returns why the communicator has been aborted, or nil.
func (c *Comm) Err() error { return c.recorder.Reported(c.drv.Err()) }

// Close waits for this rank's calls and posted sends, fails its posted receives, and leaves the communicator;
// other ranks that still need this one get an error. It waits for no other rank's Close. Memory is
// released with the last window and registration. If calls are still in flight
// after the device's close timeout, it returns [errs.ErrBusy]: abort them, and try again.
// It does so too while a graph holds any of its calls. It aborts by itself a call that [device.Stream.Wait] has given up on.
//
// On a vendor's library, a call is in flight until the other ranks have finished its counterparts, and
// Close returns the loss of a message that was never received. Between machines, it returns a difference
// between the ranks' last calls that no call has reported. The communicator is closed even so.
func (c *Comm) Close() error {
	if c.recorder != nil {
		c.recorder.Abandon(c.abandonAfter())
	}
	err := c.life.Close()
	if found := c.closeErr.Swap(nil); found != nil {
		err = errors.Join(err, *found)
	}
	return c.wrap("Close", err)
}

// abandonAfter is how long a Close waits for a call that a wait on its stream has given up on.
const abandonAfter = 500 * time.Millisecond

func (c *Comm) abandonAfter() time.Duration {
	return min(abandonAfter, cmp.Or(c.device.Options().CloseTimeout/2, abandonAfter))
}

// closeChild abandons such a call only if it does hold up the closing.
func (c *Comm) closeChild(child *lifetime.Handle) error {
	if c.recorder != nil {
		defer time.AfterFunc(c.abandonAfter(), func() { c.recorder.Abandon(0) }).Stop()
	}
	return c.wrap("Close", child.Close())
}

// finalize follows the last call.
func (c *Comm) finalize(ctx context.Context) error {
	if err := c.device.AwaitGraphs(ctx, c.graphs.isEmpty); err != nil {
		return err
	}
	if err := c.messenger.finalize(ctx, c.registered.any()); err != nil {
		return err
	}
	if c.recorder != nil {
		c.recorder.Closing()
	}
	if err := c.drv.Finalize(ctx); err != nil || c.recorder == nil {
		return err
	}
	unreported, err := c.recorder.Deliver(ctx)
	if unreported != nil {
		c.closeErr.Store(&unreported)
	}
	return err
}

func (c *Comm) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, errs.ErrAborted) {
		err = c.recorder.Reported(err)
	}
	return errs.Wrap(op, c.Library(), err)
}

func invalid(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}

func (r *registered) any() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.buffers) > 0
}
