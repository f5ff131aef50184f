package hybrid_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/p2p"
)

// Naming a network transport makes each rank an island, as if on a machine of its own.
func Example() {
	ctx := context.Background()
	ranks, err := halyard.InitAll(ctx, halyard.Options{Backend: "host", Size: 2, Transport: p2p.TCP})
	if err != nil {
		log.Fatal(err)
	}
	var running sync.WaitGroup
	for _, rank := range ranks {
		running.Go(func() {
			count := []int{1}
			err := ccl.AllReduce(ctx, rank.Comm, count, count, ccl.Sum)
			fmt.Println(count, rank.Comm.Library())
			if err = errors.Join(err, rank.Close()); err != nil {
				log.Fatal(err)
			}
		})
	}
	running.Wait()
	// Output:
	// [2] hybrid
	// [2] hybrid
}
