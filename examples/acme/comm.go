package acme

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// library is the collective library.
type library struct{}

func (library) Name() string { return "accl" }

func (library) Backend() string { return name }

// Probe is where a port checks the version that it has loaded. What it leaves out is off.
func (library) Probe() (driver.Library, error) {
	return driver.Library{Version: version, Capabilities: map[device.Capability]device.Support{
		driver.CapSafeAbort:      {Supported: true},
		driver.CapWindowRegister: {Reason: "the Acme One cannot map another's memory"},
	}}, nil
}

func (library) NewComm(ctx context.Context, config driver.Config) (driver.Comm, error) {
	if config.Group.Size() > math.MaxInt8 { // an average divides in the elements' type
		return nil, errs.New(errs.ErrNotSupported, "a communicator has at most %d ranks", math.MaxInt8)
	}
	c := &comm{rank: config.Group.Rank(), last: make(chan struct{})}
	close(c.last)
	var err error
	c.links, err = connect(ctx, config.Group)
	if err != nil {
		return nil, err
	}
	c.alive, c.end = context.WithCancelCause(context.Background())
	for _, l := range c.links {
		c.talking.Go(func() { l.listen(c.Abort) })
		c.talking.Go(func() { <-c.alive.Done(); l.hangUp(c.Err()) })
	}
	return c, nil
}

// comm is one rank of a communicator.
type comm struct {
	rank    int
	links   []*link // by rank, this one included
	talking sync.WaitGroup

	// alive ends with the first failure, or with errLeft.
	alive context.Context
	end   context.CancelCauseFunc

	mu   sync.Mutex
	last chan struct{} // closed when the calls so far have ended
}

// Run keeps the calls in the order in which they were made, on whichever streams.
func (c *comm) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	calls = slices.Clone(calls)
	for i := range calls {
		calls[i].SendParts, calls[i].RecvParts = slices.Clone(calls[i].SendParts), slices.Clone(calls[i].RecvParts)
	}
	c.mu.Lock()
	previous, done := c.last, make(chan struct{})
	c.last = done
	run := func(ctx context.Context) error {
		defer close(done)
		return c.runAfter(ctx, previous, calls)
	}
	if stream == nil {
		c.mu.Unlock()
		return run(ctx)
	}
	defer c.mu.Unlock() // so that the stream has them in that order too
	err := stream.HostFunc(run)
	if err != nil {
		c.Abort(err)
		close(done)
	}
	return err
}

func (c *comm) runAfter(ctx context.Context, previous <-chan struct{}, calls []driver.Call) error {
	abort := func() { c.Abort(context.Cause(ctx)) }
	stop := context.AfterFunc(ctx, abort)
	select {
	case <-previous:
	case <-c.alive.Done():
	}
	if c.Err() == nil {
		if err := c.runGroup(calls); err != nil {
			c.Abort(err)
		}
	}
	if !stop() {
		abort() // AfterFunc's own call may not have finished
	}
	return c.Err()
}

func (c *comm) Abort(cause error) {
	if cause == nil {
		cause = errs.ErrAborted
	}
	c.end(errs.New(errs.ErrAborted, "%w", cause))
}

var errLeft = errors.New("left in good order")

func (c *comm) Err() error {
	if err := context.Cause(c.alive); !errors.Is(err, errLeft) {
		return err
	}
	return nil
}

func (c *comm) Finalize(ctx context.Context) error {
	c.mu.Lock()
	last := c.last
	c.mu.Unlock()
	select {
	case <-last:
		c.end(errLeft)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *comm) Close() error {
	c.talking.Wait()
	return nil
}
