package halyard_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
)

// One process drives every rank. Under a launcher, each process would call Init instead.
func Example() {
	ctx := context.Background()
	ranks, err := halyard.InitAll(ctx, halyard.Options{Backend: "host", Size: 2})
	if err != nil {
		log.Fatal(err)
	}
	gradients := [][]float32{{1, 2}, {3, 6}}
	var running sync.WaitGroup
	for i, rank := range ranks {
		running.Go(func() {
			err := ccl.AllReduce(ctx, rank.Comm, gradients[i], gradients[i], ccl.Avg)
			if err := errors.Join(err, rank.Close()); err != nil {
				log.Fatal(err)
			}
		})
	}
	running.Wait()
	fmt.Println(gradients)
	// Output: [[2 4] [2 4]]
}
