package ccl

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/job"
)

// Transport is the type of that name in package p2p, which has its values.
type Transport = driver.Transport

// Options tunes a communicator.
type Options struct {
	// Driver replaces the registered library for the device's backend, as a wrapper may.
	Driver driver.Driver
	// Logger, if set, is told of fall-backs.
	Logger *slog.Logger
	// Blocking makes NCCL's calls cheaper, but they may then wait for other ranks
	// inside the library, where they cannot be aborted safely. It turns [CapSafeAbort] off.
	Blocking bool
	// Transport is that of package p2p, for the ranks that no one library serves. TCP
	// or OFI carries all traffic, even where a library could.
	Transport Transport
}

// New makes a communicator of the group's ranks, each with its device. It is
// collective, with the same result on all ranks. The communicator does not use the group afterwards.
//
// It takes the library that serves the devices. Where no one library can serve all
// ranks, it takes package hybrid, if the program imports that.
func New(ctx context.Context, group *job.Group, dev *device.Device, options Options) (*Comm, error) {
	if group == nil {
		return nil, errs.Wrap("ccl.New", "", invalid("the group is nil"))
	}
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.Transport = Transport(input.Keyword(string(options.Transport)))
	if options.Driver == nil && dev != nil {
		options.Driver = driverFor(dev.Backend())
	}
	agreed, err := agree(ctx, group, dev, options)
	if err != nil {
		return nil, errs.Wrap("ccl.New", "", err)
	}
	c, err := split(ctx, group, 0, group.Rank(), &Comm{device: dev, options: options, agreement: agreed})
	return c, errs.Wrap("ccl.New", agreed.driver.Name(), err)
}

// NoColor leaves a rank out of every communicator that [Comm.Split] makes.
const NoColor = job.NoColor

// Split makes one new communicator of the ranks that pass the same color, ordered
// by key and then by their present rank. A rank that passes [NoColor] gets nil. It
// is collective; the new communicators do not depend on this one.
func (c *Comm) Split(ctx context.Context, color, key int) (sub *Comm, err error) {
	err = c.setUp(ctx, driver.Split, func(ctx context.Context) (err error) {
		sub, err = split(ctx, c.group, color, key, c)
		return err
	})
	return sub, c.wrap("Split", err)
}

// split makes a communicator like model, on a group of its own.
func split(ctx context.Context, parent *job.Group, color, key int, model *Comm) (*Comm, error) {
	group, err := parent.Split(ctx, color, key)
	if err != nil {
		return nil, err
	}
	if group == nil {
		return nil, parent.Vote(ctx, nil)
	}
	c := &Comm{group: group, device: model.device, options: model.options, agreement: model.agreement}
	c.hostAccessible = c.device.Info().HostAccessible
	c.life.Init("communicator", c.device.Options().CloseTimeout)
	c.life.Defer(group.Close)
	c.life.Defer(c.freeStage)
	if model.bridged && model.group != nil { // a part of the ranks may need no bridge
		c.agreement, err = agree(ctx, group, c.device, c.options)
	}
	if o := c.options; err == nil {
		c.drv, err = c.driver.NewComm(ctx, driver.Config{Group: group, Device: c.device, Logger: o.Logger, Blocking: o.Blocking, Native: o.Driver, Transport: o.Transport})
	}
	if err == nil {
		c.life.Defer(c.drv.Close)
		c.life.Settle = c.drv.Finalize
	}
	if err := c.vote(ctx, parent, err); err != nil {
		return nil, c.life.Fail(err)
	}
	return c, nil
}

// vote is [job.Group.Vote] on the outcome of a driver's collective step within c.
// If the outcome names a rank already, only that rank votes an error, so that the result
// names it once, by its number in the group that votes.
func (c *Comm) vote(ctx context.Context, group *job.Group, outcome error) error {
	own := outcome
	if rankErr, ok := errors.AsType[*errs.RankError](outcome); ok {
		own = nil
		if rankErr.Rank == c.Rank() {
			own = rankErr.Err
		}
	}
	return wait.Ended(ctx, cmp.Or(group.Vote(ctx, own), outcome))
}

// setUp runs a collective set-up in its place among the communicator's calls.
func (c *Comm) setUp(ctx context.Context, kind driver.Kind, steps func(context.Context) error) error {
	if err := c.life.Hold(); err != nil {
		return err
	}
	defer c.life.Release()
	if err := cmp.Or(ctx.Err(), c.drv.Err()); err != nil {
		return err
	}
	if announcer, ok := c.drv.(driver.Announcer); ok {
		if err := announcer.Announce(ctx, kind); err != nil {
			return err
		}
	}
	// The steps wait in the group, where an abort by another rank would go unseen.
	watched, stop := wait.Watch(ctx, c.drv.Err)
	defer stop()
	err := steps(watched)
	if failure := c.drv.Err(); failure != nil && errors.Is(err, errs.ErrAborted) {
		return wait.Ended(ctx, failure) // the group would name whichever rank saw it first
	}
	if errors.Is(err, errs.ErrAborted) || errors.Is(err, errs.ErrPeerLost) {
		c.Abort(err)
	}
	return err
}
