//go:build cgo && gpu

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/halyard/halyard/device"
)

const operandSize = 8

// comparison sets Halyard's calls beside hand-written ones.
type comparison struct {
	*fixture
	dst, src              device.Span
	own                   lane // of the fixture's stream
	rows                  []row
	rounds, callsPerRound int
	emptyQueryCode        *int32 // nil with a driver that does its work
}

// calls is one way to make calls, on one stream and one event.
type calls struct {
	copy, record func() error
	query        func() (done bool, err error)
}

// lane is a stream with both ways to call it.
type lane struct {
	stream          *device.Stream
	halyard, byHand calls
}

// row is one call, made in both ways.
type row struct {
	name            string
	on              lane
	halyard, byHand func() error
	pending         bool // the events are not reached while it runs
}

// open opens the device, and has addRows say what is to be measured.
func (c *comparison) open(backend string, addRows func() error) (err error) {
	c.fixture, err = openFixture(backend)
	if err != nil {
		return err
	}
	var dstErr, srcErr error
	c.dst, dstErr = c.alloc(device.DeviceMemory, operandSize)
	c.src, srcErr = c.alloc(device.DeviceMemory, operandSize)
	err = errors.Join(dstErr, srcErr, c.startByHand())
	if err == nil {
		c.own, err = c.newLane(c.stream, false)
	}
	if err == nil {
		err = addRows()
	}
	if err != nil {
		return c.Fail(err)
	}
	return nil
}

func (c *comparison) newLane(stream *device.Stream, shared bool) (lane, error) {
	event, err := c.device.NewEvent(device.EventOptions{})
	if err != nil {
		return lane{}, err
	}
	c.Defer(event.Close)
	if shared {
		stream.UnsafeHandle() // from now on, each call asks whether the stream is being captured
	}
	dst, src := c.dst, c.src
	byHand, err := c.callsByHand(stream, shared)
	return lane{stream, calls{
		copy:   func() error { return stream.Copy(dst, src) },
		record: func() error { return stream.Record(event) },
		query:  event.Done,
	}, byHand}, err
}

// record has Halyard's come last, so that its wait covers the hand-written calls too.
func (l lane) record() error { return errors.Join(l.byHand.record(), l.halyard.record()) }

func (l lane) drain(ctx context.Context) error { return errors.Join(l.record(), l.stream.Wait(ctx)) }

// hold keeps the stream's later work from being reached until release is called.
func (c *comparison) hold(stream *device.Stream) (release func(), err error) {
	if c.emptyQueryCode != nil {
		*c.emptyQueryCode = notReady
		return func() { *c.emptyQueryCode = 0 }, nil
	}
	released := make(chan struct{})
	return func() { close(released) }, stream.HostFunc(func(context.Context) error { <-released; return nil })
}

// cost is that of one call, on average over a round.
type cost struct{ nanoseconds, allocations, crossings float64 }

// round drains the stream first, outside the timing.
func (c *comparison) round(ctx context.Context, r row, call func() error) (cost, error) {
	if err := r.on.drain(ctx); err != nil {
		return cost{}, err
	}
	if r.pending {
		release, err := c.hold(r.on.stream)
		defer release()
		if err := errors.Join(err, r.on.record()); err != nil {
			return cost{}, err
		}
	}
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
func (c *comparison) measure(ctx context.Context, r row) (halyard cost, byHandNanoseconds float64, err error) {
	var ours, theirs, allocations, crossings []float64
	for range c.rounds {
		our, ourErr := c.round(ctx, r, r.halyard)
		their, theirErr := c.round(ctx, r, r.byHand)
		if err := errors.Join(ourErr, theirErr); err != nil {
			return cost{}, 0, fmt.Errorf("%s: %w", r.name, err)
		}
		ours, theirs = append(ours, our.nanoseconds), append(theirs, their.nanoseconds)
		allocations, crossings = append(allocations, our.allocations), append(crossings, our.crossings)
	}
	return cost{median(ours), median(allocations), median(crossings)}, median(theirs), r.on.drain(ctx)
}

func (c *comparison) print(ctx context.Context, w io.Writer, title string) error {
	c.printHeading(w, fmt.Sprintf("%s, median of %d rounds of %d,", title, c.rounds, c.callsPerRound))
	fmt.Fprintln(w, "| Call | Halyard, ns | By hand, ns | Ratio | Allocations | Crossings |\n| --- | ---: | ---: | ---: | ---: | ---: |")
	for _, r := range c.rows {
		ours, byHand, err := c.measure(ctx, r)
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "| %s | %.1f | %.1f | %.2f | %.2f | %.2f |\n",
			r.name, ours.nanoseconds, byHand, ours.nanoseconds/byHand, ours.allocations, ours.crossings)
	}
	return nil
}
