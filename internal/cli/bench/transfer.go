package bench

import (
	"cmp"
	"context"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/p2p"
)

// TransferRanks is the size of a job that measures a [Transfer].
const TransferRanks = 2

// maxInFlight is how many puts or gets are in flight at a time.
const maxInFlight = 32

// Transfer is an operation between two ranks. Rank 0 begins it, and is the one that is timed.
type Transfer struct {
	name string
	op   p2p.Op
	// flows is how data moves in one iteration. The time of each is what is reported.
	flows []flow
	// Scattered is set if it moves [Config.Pieces] pieces, and not one.
	Scattered bool
	// inSegment is set if it goes through package rma, and not through an engine of its own.
	inSegment bool
	prepare   preparer
}

// preparer does all that need not be timed.
type preparer func(*endpoint, p2p.Op, *workload.Scatter) (repeater, error)

// flow is a rank's input moving to a rank's output.
type flow struct{ from, to int }

// repeater runs that many iterations, and returns when this rank's part is done.
type repeater func(ctx context.Context, iterations int) error

var transfers = []*Transfer{
	{name: "put", op: p2p.Write, flows: []flow{{0, 1}}, prepare: oneSided(maxInFlight)},
	{name: "get", op: p2p.Read, flows: []flow{{1, 0}}, prepare: oneSided(maxInFlight)},
	{name: "put_signal", op: p2p.Write, flows: []flow{{0, 1}, {1, 0}}, inSegment: true, prepare: signalPingPong},
	{name: "write_signal", op: p2p.Write, flows: []flow{{0, 1}, {1, 0}}, prepare: writePingPong},
	{name: "tag", op: p2p.Send, flows: []flow{{0, 1}, {1, 0}}, prepare: pingPong},
	{name: "kv", op: p2p.Write, flows: []flow{{0, 1}}, Scattered: true, prepare: oneSided(1)},
}

func (t *Transfer) String() string { return t.name }

// oneSided keeps that many transfers in flight, all of the same pieces.
func oneSided(inFlight int) preparer {
	return func(e *endpoint, op p2p.Op, layout *workload.Scatter) (repeater, error) {
		if e.rank != 0 {
			return func(context.Context, int) error { return nil }, nil
		}
		pieces, err := e.pieces(op, layout)
		if err != nil {
			return nil, err
		}
		prepared := make([]*p2p.Transfer, inFlight)
		for i := range prepared {
			prepared[i], err = e.peer.Prepare(op, pieces)
			if err != nil {
				return nil, err
			}
		}
		return func(ctx context.Context, iterations int) error { return pipeline(ctx, prepared, iterations) }, nil
	}
}

func pipeline(ctx context.Context, prepared []*p2p.Transfer, iterations int) error {
	for i := range iterations + len(prepared) {
		transfer := prepared[i%len(prepared)]
		if i >= len(prepared) {
			if err := transfer.Wait(ctx); err != nil {
				return err
			}
		}
		if i < iterations {
			if err := transfer.Post(p2p.PostOptions{}); err != nil {
				return err
			}
		}
	}
	return nil
}

// pingPong sends with local completion, as the tests of UCX and MPI do.
func pingPong(e *endpoint, _ p2p.Op, layout *workload.Scatter) (repeater, error) {
	tag := p2p.Tagged(1)
	input, output := e.input.Span().Slice(0, layout.Size), e.output.Span().Slice(0, layout.Size)
	return func(ctx context.Context, iterations int) (err error) {
		for turn := 0; turn < 2*iterations && err == nil; turn++ {
			if turn%2 == e.rank {
				err = e.peer.Inject(ctx, tag, input)
			} else {
				_, err = e.engine.Recv(ctx, e.peer, tag, output)
			}
		}
		return err
	}, nil
}

// writePingPong waits for a write only after the answer to it, by when it is done.
func writePingPong(e *endpoint, op p2p.Op, layout *workload.Scatter) (repeater, error) {
	pieces, err := e.pieces(op, layout)
	if err != nil {
		return nil, err
	}
	write, err := e.peer.Prepare(op, pieces)
	signal, keyErr := e.peer.Key(signalName)
	options := p2p.PostOptions{Report: p2p.Report{Lazy: true}, Signal: p2p.Signal{Key: signal, Add: 1}}
	output, _ := device.UnsafeSlice[byte](e.output.Span().Slice(0, layout.Size)) // empty on a GPU
	return func(ctx context.Context, iterations int) (err error) {
		for turn := 0; turn < 2*iterations && err == nil; turn++ {
			if turn%2 != e.rank {
				e.arrived++
				err = e.touch(output, e.peer.WaitValue(ctx, e.signal, 0, e.arrived))
				continue
			}
			if turn > 1 {
				err = write.Wait(ctx)
			}
			if err == nil {
				err = write.Post(options)
			}
		}
		if err != nil || iterations == 0 {
			return err
		}
		return write.Wait(ctx)
	}, cmp.Or(err, keyErr)
}
