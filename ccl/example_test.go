package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/halyard/halyard/ccl"
	_ "github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/job"
)

// Each rank learns the length of every rank's batch. halyard.Init makes group, device and
// communicator in one call.
func Example() {
	ctx := context.Background()
	groups, err := job.Local(ctx, 2)
	if err != nil {
		log.Fatal(err)
	}
	var ranks sync.WaitGroup
	for _, group := range groups {
		ranks.Go(func() {
			dev, err := device.Open("host", 0, device.Options{})
			if err != nil {
				log.Fatal(err)
			}
			if err := errors.Join(gatherLengths(ctx, group, dev), dev.Close(), group.Close()); err != nil {
				log.Fatal(err)
			}
		})
	}
	ranks.Wait()
	// Output:
	// [100 101]
	// [100 101]
}

func gatherLengths(ctx context.Context, group *job.Group, dev *device.Device) error {
	comm, err := ccl.New(ctx, group, dev, ccl.Options{})
	if err != nil {
		return err
	}
	lengths := make([]int, comm.Size())
	err = ccl.AllGather(ctx, comm, []int{100 + comm.Rank()}, lengths)
	fmt.Println(lengths)
	return errors.Join(err, comm.Close())
}
