// Allreduce sums a vector over all ranks, in a symmetric window. Run it alone, or as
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
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, buf.Close()) }()
	win, err := comm.WindowRegister(ctx, buf.Span(), ccl.WindowOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, win.Close()) }()

	if err := rank.Device.Copy(buf.Span(), onHost); err != nil {
		return err
	}
	if err := comm.AllReduce(ctx, buf.Span(), buf.Span(), ccl.Float32, ccl.Sum, nil); err != nil {
		return err
	}
	if err := rank.Device.Copy(onHost, buf.Span()); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d on %s: sum %g\n", comm.Rank(), comm.Size(), rank.Device.Backend(), values[len(values)-1])
	return nil
}
