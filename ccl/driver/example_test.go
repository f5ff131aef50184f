package driver_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/job"
)

// traced is a library that stands on another. examples/acme has one that stands alone.
type traced struct{ driver.Driver }

func (t traced) NewComm(ctx context.Context, config driver.Config) (driver.Comm, error) {
	fmt.Println("a communicator of", config.Group.Size(), "on", t.Name())
	return t.Driver.NewComm(ctx, config)
}

func Example() {
	ctx := context.Background()
	groups, err := job.Local(ctx, 1)
	if err != nil {
		log.Fatal(err)
	}
	dev, err := device.Open("host", 0, device.Options{})
	if err != nil {
		log.Fatal(err)
	}
	comm, err := ccl.New(ctx, groups[0], dev, ccl.Options{Driver: traced{host.Driver()}})
	if err == nil {
		err = errors.Join(comm.Close(), dev.Close(), groups[0].Close())
	}
	if err != nil {
		log.Fatal(err)
	}
	// Output: a communicator of 1 on host
}
