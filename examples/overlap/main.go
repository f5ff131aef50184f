// Overlap is the gradient exchange of data-parallel training. The backward pass runs on one
// stream, and each layer's all-reduce on another while the next layer is being computed.
//
//	halyard run --np 4 -- go run ./examples/overlap
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

const (
	layers     = 8
	layerLen   = 1 << 16 // float32 values
	layerBytes = 4 * layerLen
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
	dev, comm := rank.Device, rank.Comm

	values := make([]float32, layers*layerLen)
	for i := range values {
		values[i] = float32((comm.Rank() + 1) * pattern(i))
	}
	// A stream copy from unregistered memory may block the caller, which would undo the overlap.
	source, err := dev.HostRegister(device.SpanOf(values))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	gradients, err := dev.Alloc(device.DeviceMemory, layers*layerBytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, gradients.Close()) }()

	if err := backward(ctx, comm, gradients.Span(), source.Span()); err != nil {
		return err
	}

	sums := make([]float32, len(values))
	if err := dev.Copy(device.SpanOf(sums), gradients.Span()); err != nil {
		return err
	}
	for i, got := range sums {
		want := float32(comm.Size() * (comm.Size() + 1) / 2 * pattern(i))
		if got != want {
			return fmt.Errorf("gradient %d of layer %d is %g, want %g", i%layerLen, i/layerLen, got, want)
		}
	}
	fmt.Printf("rank %d of %d on %s: the gradients of %d layers are right\n", comm.Rank(), comm.Size(), dev.Backend(), layers)
	return nil
}

// pattern keeps the gradients small integers, whose sums are exact in any order.
func pattern(i int) int { return i%251 + 1 }

// backward queues the whole pass, last layer first, and waits only at the end.
func backward(ctx context.Context, comm *ccl.Comm, gradients, source device.Span) (err error) {
	dev := comm.Device()
	compute, err := dev.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, compute.Close()) }()
	reduce, err := dev.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, reduce.Close()) }()
	computed, err := dev.NewEvent(device.EventOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, computed.Close()) }()

	for layer := layers - 1; layer >= 0; layer-- {
		bucket := gradients.Slice(layer*layerBytes, layerBytes)
		// The copy stands for the layer's backward kernel.
		if err := compute.Copy(bucket, source.Slice(layer*layerBytes, layerBytes)); err != nil {
			return err
		}
		// WaitEvent takes the event as it is recorded now, so one event serves all layers.
		if err := compute.Record(computed); err != nil {
			return err
		}
		if err := reduce.WaitEvent(computed); err != nil {
			return err
		}
		if err := comm.AllReduce(ctx, bucket, bucket, ccl.Float32, ccl.Sum, reduce); err != nil {
			return err
		}
	}
	return reduce.Wait(ctx) // also returns the error of a collective that failed after it was queued
}
