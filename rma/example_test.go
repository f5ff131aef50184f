package rma_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/rma"
)

// Rank 0 writes a greeting into rank 1's memory. The ranks are goroutines here. Under a
// launcher each is a process, and the options can stay empty.
func Example() {
	name := rand.Text()
	var ranks sync.WaitGroup
	for rank := range 2 {
		ranks.Go(func() {
			if err := greet(context.Background(), halyard.Options{Backend: "host", Job: name, Rank: rank, Size: 2}); err != nil {
				log.Fatal(err)
			}
		})
	}
	ranks.Wait()
	// Output: rank 1 has "hello"
}

func greet(ctx context.Context, options halyard.Options) (err error) {
	rank, err := halyard.Init(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rank.Close()) }()
	segment, err := rma.Alloc(ctx, rank.Job, rank.Device, 4096, rma.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, segment.Close()) }()

	piece := rma.Piece{RemoteOffset: 1024, Len: len("hello")}
	if segment.Rank() == 0 {
		if err := rank.Device.Copy(segment.Local().Slice(0, piece.Len), device.SpanOf([]byte("hello"))); err != nil {
			return err
		}
		if err := segment.PutSignal(ctx, 1, piece, rma.Signal{Channel: 0, Add: 1}, nil); err != nil {
			return err
		}
		return segment.Flush(ctx, 1, nil)
	}

	if err := segment.WaitValue(ctx, 0, 0, 1, nil); err != nil { // rank 0, channel 0, a sum of 1
		return err
	}
	greeting := make([]byte, piece.Len)
	if err := rank.Device.Copy(device.SpanOf(greeting), segment.Local().Slice(piece.RemoteOffset, piece.Len)); err != nil {
		return err
	}
	fmt.Printf("rank %d has %q\n", segment.Rank(), greeting)
	return nil
}
