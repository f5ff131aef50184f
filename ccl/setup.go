package ccl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/job"
)

// Transport is the type of that name in package p2p, which has its values.
type Transport = driver.Transport

// Options tunes a communicator.
type Options struct {
	// Driver replaces the registered library for the device's backend, as a wrapper may.
	Driver driver.Driver
	// Logger, if set, is told of fall-backs. It, or else [slog.Default], is warned once of a call
	// that has waited a minute, and told for whom.
	Logger *slog.Logger
	// Watchdog aborts the communicator once a call has waited that long, on a stream too, and names
	// the rank that is behind (default HALYARD_WATCHDOG, such as "600" or "10m", else off). A
	// negative one is off whatever the variable says. With a library that has a timeout of its own, as HCCL does,
	// it is always on, and at most nine tenths of that.
	Watchdog time.Duration
	// Blocking makes NCCL's calls cheaper, but they may then wait for other ranks
	// inside the library, where they cannot be aborted safely. It turns [CapSafeAbort] off.
	Blocking bool
	// Transport is that of package p2p, for the ranks that no one library serves. TCP
	// or OFI carries all traffic, even where a library could.
	Transport Transport

	warner    *slog.Logger
	warnAfter time.Duration
}

const watchdogVariable = "HALYARD_WATCHDOG"

func watchdogFromVariable() (time.Duration, error) {
	text := input.Keyword(os.Getenv(watchdogVariable))
	if text == "" || text == "off" {
		return 0, nil
	}
	limit, err := input.Duration(text)
	if err == nil && limit < 0 {
		err = fmt.Errorf("%v is negative; 0 or off turns it off", limit)
	}
	if err != nil {
		return 0, invalid("%s: %w", watchdogVariable, err)
	}
	return limit, nil
}

// boundedWatchdog fires before the library's own timeout, after which a call might seem to have succeeded.
func (o Options) boundedWatchdog() time.Duration {
	if o.Driver == nil {
		return o.Watchdog
	}
	if limit := describe(o.Driver).timeout / 10 * 9; limit > 0 && (o.Watchdog <= 0 || o.Watchdog > limit) {
		return limit
	}
	return o.Watchdog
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
	options.warner = options.Logger
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.Transport = Transport(input.Keyword(string(options.Transport)))
	if options.Driver == nil && dev != nil {
		options.Driver = driverFor(dev.Backend())
	}
	var err error
	if options.Watchdog == 0 {
		options.Watchdog, err = watchdogFromVariable()
	}
	options.Watchdog = options.boundedWatchdog()
	agreed, err := agree(ctx, group, dev, options, err)
	if err != nil {
		return nil, errs.Wrap("ccl.New", "", err)
	}
	c, err := split(ctx, group, 0, group.Rank(), &Comm{device: dev, options: options, agreement: agreed}, !health.IsInner(ctx))
	return c, errs.Wrap("ccl.New", agreed.driver.Name(), err)
}

// NoColor leaves a rank out of every communicator that [Comm.Split] makes.
const NoColor = job.NoColor

// Split makes one new communicator of the ranks that pass the same color, ordered
// by key and then by their present rank. A rank that passes [NoColor] gets nil. It
// is collective; the new communicators do not depend on this one.
func (c *Comm) Split(ctx context.Context, color, key int) (sub *Comm, err error) {
	err = c.setUp(ctx, driver.Split, func(ctx context.Context) (err error) {
		sub, err = split(ctx, c.group, color, key, c, c.recorder != nil)
		return err
	})
	return sub, c.wrap("Split", err)
}

// split makes a communicator like model, on a group of its own.
func split(ctx context.Context, parent *job.Group, color, key int, model *Comm, recorded bool) (*Comm, error) {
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
		c.agreement, err = agree(ctx, group, c.device, c.options, nil)
	}
	if err == nil && recorded {
		err = c.openRecorder(ctx)
	} else if err == nil && c.checks == recorder.ChecksNothing {
		recorder.From(ctx).AddIsland(group)
	}
	if err == nil {
		err = c.openLibrary(ctx)
	}
	if err == nil { // last, since a failure on this rank alone would skip the collective steps
		err = c.openWorkspace()
	}
	if err := c.vote(ctx, parent, err); err != nil {
		return nil, c.life.Fail(err)
	}
	return c, nil
}

func (c *Comm) openWorkspace() (err error) {
	c.workspace, err = c.device.NewWorkspace()
	if err == nil {
		c.life.Defer(c.workspace.Close)
	}
	return err
}

func (c *Comm) openRecorder(ctx context.Context) (err error) {
	c.recorder, err = recorder.New(ctx, recorder.Config{
		Group: c.group, Library: c.Library(), Checks: c.checks,
		Watchdog: c.options.Watchdog, WarnAfter: c.options.warnAfter, Logger: c.options.warner,
	})
	if err == nil {
		c.life.DeferFoundation(c.recorder.Close)
	}
	return c.vote(ctx, c.group, err)
}

func (c *Comm) openLibrary(ctx context.Context) (err error) {
	o := c.options
	c.drv, err = c.driver.NewComm(recorder.With(ctx, c.recorder), driver.Config{
		Group: c.group, Device: c.device, Logger: o.Logger, Blocking: o.Blocking, Explainer: c.recorder, Native: o.Driver, Transport: o.Transport,
	})
	if err != nil {
		return err
	}
	c.life.Defer(c.drv.Close)
	c.short, _ = c.drv.(recorder.Direct)
	c.messenger = newMessenger(c)
	c.life.Defer(c.messenger.close)
	c.life.Settle = c.finalize
	if c.recorder != nil {
		c.life.Defer(c.recorder.Start(c.drv))
	}
	return nil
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
	if r := c.recorder; r != nil {
		var ticket recorder.Ticket
		if err := r.Begin(ctx, &ticket, []driver.Call{{Kind: kind}}); err != nil {
			return err
		}
		defer r.EndSetUp(&ticket)
		ctx = health.Inner(ctx)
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
	if errors.Is(err, errs.ErrAborted) && ctx.Err() != nil {
		c.drv.Abort(c.recorder.Explain(ctx, ctx.Err()))
		return wait.Ended(ctx, c.drv.Err())
	}
	if errors.Is(err, errs.ErrAborted) || errors.Is(err, errs.ErrPeerLost) {
		c.Abort(err)
	}
	return err
}
