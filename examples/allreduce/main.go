// Allreduce sums a vector over all ranks, in device memory, and in a symmetric window
// where the collective library has those. Run it alone, or as
//
//	halyard run --np 4 -- go run ./examples/allreduce
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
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

	values := slices.Repeat([]float32{float32(comm.Rank() + 1)}, 1<<20)
	onHost := device.SpanOf(values)
	buf, err := comm.MemAlloc(onHost.Len())
	if errors.Is(err, errs.ErrNotSupported) { // as on MCCL before 2.30.4, and NCCL before 2.19.1
		buf, err = rank.Device.Alloc(device.DeviceMemory, onHost.Len())
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, buf.Close()) }()
	win, err := comm.WindowRegister(ctx, buf.Span(), ccl.WindowOptions{})
	switch {
	case err == nil:
		defer func() { err = errors.Join(err, win.Close()) }()
	case errors.Is(err, errs.ErrNotSupported): // a window only makes collectives faster
		fmt.Printf("rank %d goes on without a window: %v\n", comm.Rank(), err)
	default:
		return err
	}

	if err := rank.Device.Copy(buf.Span(), onHost); err != nil {
		return err
	}
	if err := comm.AllReduce(ctx, buf.Span(), buf.Span(), ccl.Float32, ccl.Sum, nil); err != nil {
		return err
	}
	if err := rank.Device.Copy(onHost, buf.Span()); err != nil {
		return err
	}
	want := float32(comm.Size() * (comm.Size() + 1) / 2)
	for i, got := range values {
		if got != want {
			return fmt.Errorf("element %d is %g, want %g", i, got, want)
		}
	}
	fmt.Printf("rank %d of %d on %s: sum %g\n", comm.Rank(), comm.Size(), rank.Device.Backend(), values[0])
	return nil
}
