// Pipeline is pipeline-parallel training with the 1F1B schedule, one stage on each rank.
//
// In the steady state a stage sends an activation to the next while that one sends a gradient
// back. A Send may wait for its Recv, so two plain Sends would deadlock. Each send therefore
// shares a Group with the receive that follows it, and the two progress together.
//
//	halyard run --np 4 -- go run ./examples/pipeline
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

const (
	microbatches = 6
	width        = 1 << 18 // float32 values in a microbatch
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	rank, err := halyard.Init(ctx, halyard.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rank.Close()) }()
	comm := rank.Comm
	previous, next := comm.Rank()-1, comm.Rank()+1

	// A stage doubles its input, and the loss is half the square of the last stage's output.
	activation, gradient := make([]float32, width), make([]float32, width)
	forward := func(microbatch int) {
		for i := range activation {
			if previous < 0 {
				activation[i] = input(microbatch, i)
			}
			activation[i] *= 2
		}
	}
	backward := func(microbatch int) error {
		if next == comm.Size() {
			copy(gradient, activation)
		}
		scale := float32(math.Ldexp(1, 2*comm.Size()-comm.Rank()))
		for i := range gradient {
			gradient[i] *= 2
			if gradient[i] != scale*input(microbatch, i) {
				return fmt.Errorf("gradient %d of microbatch %d is %g, want %g", i, microbatch, gradient[i], scale*input(microbatch, i))
			}
		}
		return nil
	}

	// A stage runs one forward pass ahead for each stage behind it.
	warmup := comm.Size() - 1 - comm.Rank()
	if err := exchange(ctx, comm, previous, nil, activation); err != nil {
		return err
	}
	for step := range microbatches + warmup {
		var send, recv []float32
		if step < microbatches {
			forward(step)
			send = activation
		}
		if step >= warmup {
			recv = gradient
		}
		if err := exchange(ctx, comm, next, send, recv); err != nil {
			return err
		}

		send, recv = nil, nil
		if step >= warmup {
			if err := backward(step - warmup); err != nil {
				return err
			}
			send = gradient
		}
		if step+1 < microbatches {
			recv = activation
		}
		if err := exchange(ctx, comm, previous, send, recv); err != nil {
			return err
		}
	}
	fmt.Printf("rank %d of %d on %s: the gradients of %d microbatches are right\n", comm.Rank(), comm.Size(), rank.Device.Backend(), microbatches)
	return nil
}

func input(microbatch, i int) float32 { return float32(microbatch*width + i + 1) }

// exchange sends to a neighbour and receives from it in one group. Either slice may be nil,
// and the first and last stages lack a neighbour.
func exchange(ctx context.Context, comm *ccl.Comm, peer int, send, recv []float32) error {
	if peer < 0 || peer == comm.Size() {
		return nil
	}
	return comm.Group(ctx, nil, func(g *ccl.Group) {
		if send != nil {
			g.Send(device.SpanOf(send), ccl.Float32, peer)
		}
		if recv != nil {
			g.Recv(device.SpanOf(recv), ccl.Float32, peer)
		}
	})
}
