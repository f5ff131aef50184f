//go:build cgo && cuda

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/cli/cmdline"
)

const (
	overheadRounds = 101
	// A real driver blocks the caller once some thousand calls are queued.
	queuedCalls = 500
	emptyCalls  = 20_000
)

func newOverheadCommand() *cobra.Command {
	var backend string
	var empty bool
	command := &cobra.Command{
		Use:   "overhead",
		Short: "Compare the cost of a call with that of a hand-written one",
		Args:  cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if empty && backend != cuda.Name {
				return cmdline.Usage("the empty library stands in for %s only", cuda.Name)
			}
			c, err := newContest(command.Context(), backend, empty)
			if err != nil {
				return err
			}
			return errors.Join(c.print(command.Context(), command.OutOrStdout()), c.Close())
		},
	}
	command.Flags().Var(cmdline.NewFlag(&backend, "B", cuda.Name, cmdline.OneOf(cuda.Name, maca.Name)), "backend", "measure this backend")
	command.Flags().BoolVar(&empty, "empty", false, "call a library that does nothing, instead of the driver; needs gcc")
	return command
}

// calls is one way to make the measured calls, on one stream and one event.
type calls struct {
	copy, record func() error
	query        func() (done bool, err error)
}

func (r *fixture) callsByHalyard(dst, src device.Span) (calls, error) {
	event, err := r.device.NewEvent(device.EventOptions{})
	if err != nil {
		return calls{}, err
	}
	r.Defer(event.Close)
	return calls{
		copy:   func() error { return r.stream.Copy(dst, src) },
		record: func() error { return r.stream.Record(event) },
		query:  event.Done,
	}, nil
}

// operation is one row of the results.
type operation struct {
	name    string
	pending bool // the event is not reached while it runs
	of      func(calls) func() error
}

var operations = []operation{
	{"stream copy", false, func(c calls) func() error { return c.copy }},
	{"event record", false, func(c calls) func() error { return c.record }},
	{"event query, not ready", true, func(c calls) func() error { return c.queryFor(false) }},
	{"event query, done", false, func(c calls) func() error { return c.queryFor(true) }},
}

func (c calls) queryFor(want bool) func() error {
	return func() error {
		done, err := c.query()
		if err == nil && done != want {
			return fmt.Errorf("the query says done=%t", done)
		}
		return err
	}
}

// comparison sets Halyard's calls beside the hand-written ones.
type comparison struct {
	*fixture
	halyard, byHand calls
	callsPerRound   int
	emptyQueryCode  *int32 // nil with a driver that does its work
}

func newContest(ctx context.Context, backend string, empty bool) (c *comparison, err error) {
	c = &comparison{callsPerRound: queuedCalls}
	if empty {
		c.callsPerRound = emptyCalls
		c.emptyQueryCode, err = loadEmptyDriver(ctx)
		if err != nil {
			return nil, err
		}
	}
	c.fixture, err = openFixture(backend)
	if err != nil {
		return nil, err
	}
	const size = 8
	dst, dstErr := c.alloc(device.DeviceMemory, size)
	src, srcErr := c.alloc(device.DeviceMemory, size)
	err = errors.Join(dstErr, srcErr)
	if err == nil {
		c.halyard, err = c.callsByHalyard(dst, src)
	}
	if err == nil {
		c.byHand, err = c.callsByHand(dst, src)
	}
	if err != nil {
		return nil, c.Fail(err)
	}
	return c, nil
}

// holdStream keeps later work from being reached until release is called.
func (c *comparison) holdStream() (release func(), err error) {
	if c.emptyQueryCode != nil {
		*c.emptyQueryCode = notReady
		return func() { *c.emptyQueryCode = 0 }, nil
	}
	released := make(chan struct{})
	return func() { close(released) }, c.stream.HostFunc(func(context.Context) error { <-released; return nil })
}

// cost is that of one call, on average over a round.
type cost struct{ nanoseconds, allocations, crossings float64 }

// round drains the stream first, outside the timing.
func (c *comparison) round(ctx context.Context, op operation, by calls) (cost, error) {
	// Halyard's record comes last, so that its wait covers the hand-written calls too.
	if err := errors.Join(c.byHand.record(), c.halyard.record(), c.stream.Wait(ctx)); err != nil {
		return cost{}, err
	}
	if op.pending {
		release, err := c.holdStream()
		defer release()
		if err := errors.Join(err, by.record()); err != nil {
			return cost{}, err
		}
	}
	call := op.of(by)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	crossings, start := runtime.NumCgoCall(), time.Now()
	for range c.callsPerRound {
		if err := call(); err != nil {
			return cost{}, err
		}
	}
	elapsed, crossings := time.Since(start), runtime.NumCgoCall()-crossings
	runtime.ReadMemStats(&after)
	n := float64(c.callsPerRound)
	return cost{float64(elapsed) / n, float64(after.Mallocs-before.Mallocs) / n, float64(crossings) / n}, nil
}

// measure interleaves the two sides, so that noise affects both alike.
func (c *comparison) measure(ctx context.Context, op operation, rounds int) (halyard cost, byHandNanoseconds float64, err error) {
	var ours, theirs, allocations, crossings []float64
	for range rounds {
		our, ourErr := c.round(ctx, op, c.halyard)
		their, theirErr := c.round(ctx, op, c.byHand)
		if err := errors.Join(ourErr, theirErr); err != nil {
			return cost{}, 0, fmt.Errorf("%s: %w", op.name, err)
		}
		ours, theirs = append(ours, our.nanoseconds), append(theirs, their.nanoseconds)
		allocations, crossings = append(allocations, our.allocations), append(crossings, our.crossings)
	}
	return cost{median(ours), median(allocations), median(crossings)}, median(theirs), nil
}

func (c *comparison) print(ctx context.Context, w io.Writer) error {
	c.printHeading(w, fmt.Sprintf("Cost of one call, median of %d rounds of %d,", overheadRounds, c.callsPerRound))
	fmt.Fprintln(w, "| Call | Halyard, ns | By hand, ns | Ratio | Allocations | Crossings |\n| --- | ---: | ---: | ---: | ---: | ---: |")
	for _, op := range operations {
		ours, byHand, err := c.measure(ctx, op, overheadRounds)
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "| %s | %.1f | %.1f | %.2f | %.2f | %.2f |\n",
			op.name, ours.nanoseconds, byHand, ours.nanoseconds/byHand, ours.allocations, ours.crossings)
	}
	return nil
}
