// Package callq orders the calls of a collective library that runs on the CPU, whether they block or are on streams.
package callq

import (
	"context"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cluster/streamq"
)

// Library is what a queue runs calls for.
type Library struct {
	// Err says why the communicator has failed.
	Err func() error
	// Run carries out a group whose turn it is.
	Run func(ctx context.Context, calls []driver.Call) error
	// Fail aborts the communicator for a call that has begun, and returns that call's error.
	Fail func(ctx context.Context, cause error) error
}

// Queue implements Run and Progress for a communicator. Calls run one at a time, in the order in which they were made.
type Queue struct {
	streamq.Queue[batch]
	library          Library
	begun, succeeded atomic.Uint64 // these count batches
}

// batch is a copy of a group of calls, which waits on a stream.
type batch struct {
	calls []driver.Call
	parts []driver.Part
}

// Init comes before any other call. The CPU must reach the device's memory.
func (q *Queue) Init(dev *device.Device, library Library) error {
	words, err := streamq.NewWords(dev, 0)
	if err != nil {
		return err
	}
	q.library = library
	return q.Queue.Init(words, streamq.Owner[batch]{Err: library.Err, Run: q.runBatch})
}

// Run implements [driver.Comm].
func (q *Queue) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	if stream == nil {
		return q.RunInTurn(ctx, q.Take(), calls)
	}
	if _, err := q.Add(ctx, stream, func(b *batch) { b.keep(calls) }); err != nil {
		return q.library.Fail(ctx, err) // the other ranks count on the call
	}
	return nil
}

// RunInTurn is a blocking call that has taken its turn.
func (q *Queue) RunInTurn(ctx context.Context, turn streamq.Turn, calls []driver.Call) error {
	defer q.Finish()
	return q.run(ctx, calls, q.AwaitTurn(ctx, turn, q.library.Err))
}

func (q *Queue) run(ctx context.Context, calls []driver.Call, err error) error {
	if err == nil {
		err = q.library.Run(ctx, calls)
	}
	if err != nil {
		return q.library.Fail(ctx, err)
	}
	return nil
}

func (q *Queue) runBatch(ctx context.Context, b *batch, skip error) error {
	if skip == nil {
		q.begun.Add(1)
	}
	err := q.run(ctx, b.calls, skip)
	if err == nil {
		q.succeeded.Add(1)
	}
	clear(b.calls) // Go slices must not stay reachable from here
	return err
}

func (b *batch) keep(calls []driver.Call) {
	b.calls, b.parts = append(b.calls[:0], calls...), b.parts[:0]
	for i := range b.calls {
		call := &b.calls[i]
		call.Send, call.Recv = unowned(call.Send), unowned(call.Recv)
		call.SendParts, call.RecvParts = b.keepParts(call.SendParts), b.keepParts(call.RecvParts)
	}
}

// unowned returns a span that stays usable if its owner's Close begins. The stream keeps the memory in place.
func unowned(span device.Span) device.Span {
	return device.SpanOf(unsafe.Slice((*byte)(span.UnsafePointer()), span.Len()))
}

func (b *batch) keepParts(parts []driver.Part) []driver.Part {
	b.parts = append(b.parts, parts...)
	return b.parts[len(b.parts)-len(parts):]
}

// Progress implements [driver.Tracker].
func (q *Queue) Progress() (begun, finished uint64) { return q.begun.Load(), q.succeeded.Load() }
