package job_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/halyard/halyard/job"
)

// A vote gives every rank the same result. Separate processes would call Join.
func Example() {
	ctx := context.Background()
	groups, err := job.Local(ctx, 2)
	if err != nil {
		log.Fatal(err)
	}
	failures := []error{nil, errors.New("the checkpoint is missing")}
	var ranks sync.WaitGroup
	for _, group := range groups {
		ranks.Go(func() {
			fmt.Println(group.Vote(ctx, failures[group.Rank()]))
			if err := group.Close(); err != nil {
				log.Fatal(err)
			}
		})
	}
	ranks.Wait()
	// Output:
	// rank 1: the checkpoint is missing
	// rank 1: the checkpoint is missing
}
