package acme

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"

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
	c := &comm{config: config, rank: config.Group.Rank(), last: make(chan struct{})}
	close(c.last)
	var err error
	c.Failure, err = driver.ShareFailure(ctx, config)
	if err != nil {
		return nil, err
	}
	c.links, err = connect(ctx, config.Group)
	if err != nil {
		return nil, errors.Join(err, c.Failure.Close())
	}
	c.alive, c.leave = context.WithCancel(c.Context())
	for _, l := range c.links {
		c.talking.Go(l.listen)
	}
	c.talking.Go(func() { <-c.alive.Done(); c.closeErr = closeAll(c.links) }) // which ends every call on them
	return c, nil
}

// comm is one rank of a communicator. mu is its only lock.
type comm struct {
	*driver.Failure // has Abort and Err

	config   driver.Config
	rank     int
	links    []*link // by rank, this one included
	talking  sync.WaitGroup
	closeErr error

	// alive ends with the first failure, or when this rank leaves.
	alive context.Context
	leave context.CancelFunc

	begun, finished atomic.Uint64 // calls on streams

	mu   sync.Mutex
	last chan struct{} // closed when the calls so far have ended
}

var _ driver.Tracker = (*comm)(nil)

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
		return c.runAfter(ctx, previous, calls, stream != nil)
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

func (c *comm) runAfter(ctx context.Context, previous <-chan struct{}, calls []driver.Call, queued bool) error {
	giveUp := func() { c.Abort(c.config.Explain(ctx, ctx.Err())) } // names the rank that is behind
	stop := context.AfterFunc(ctx, giveUp)
	select {
	case <-previous:
	case <-c.alive.Done():
	}
	if queued {
		c.begun.Add(1)
	}
	if c.Err() == nil {
		if err := c.runGroup(calls); err != nil {
			c.Abort(c.config.Explain(ctx, err))
		}
	}
	if !stop() {
		giveUp() // AfterFunc's own call may not have finished
	}
	err := c.Err()
	if queued && err == nil {
		c.finished.Add(1)
	}
	return err
}

// Progress lets package ccl see which rank a call on a stream waits for.
func (c *comm) Progress() (begun, finished uint64) { return c.begun.Load(), c.finished.Load() }

func (c *comm) Finalize(ctx context.Context) error {
	c.mu.Lock()
	last := c.last
	c.mu.Unlock()
	select {
	case <-last:
		c.leave()
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *comm) Close() error {
	c.talking.Wait()
	return errors.Join(c.closeErr, c.Failure.Close())
}
