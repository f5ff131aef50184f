package symmem_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/symmem"
)

// Rank 0 writes straight into the memory of rank 1, and signals it.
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
			if err := errors.Join(greet(ctx, group, dev), dev.Close(), group.Close()); err != nil {
				log.Fatal(err)
			}
		})
	}
	ranks.Wait()
	// Output: hello
}

func greet(ctx context.Context, group *job.Group, dev *device.Device) (err error) {
	memory, err := symmem.Alloc(ctx, group, dev, len("hello"), symmem.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, memory.Close()) }()
	const channel = 0
	if group.Rank() == 0 {
		if err := dev.Copy(memory.Peer(1), device.SpanOf([]byte("hello"))); err != nil {
			return err
		}
		return memory.Signal(1, channel, 1, nil)
	}
	greeting := make([]byte, len("hello"))
	err = cmp.Or(memory.WaitValue(ctx, 0, channel, 1, nil), dev.Copy(device.SpanOf(greeting), memory.Local()))
	fmt.Printf("%s\n", greeting)
	return err
}
