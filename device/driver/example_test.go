package driver_test

import (
	"fmt"
	"log"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
)

// traced is a backend that stands on another. examples/acme has one that stands alone.
type traced struct{ driver.Driver }

func (t traced) Open(index int) (driver.Device, error) {
	fmt.Println("opening", t.Name(), index)
	return t.Driver.Open(index)
}

func Example() {
	dev, err := device.OpenDriver(traced{host.Driver()}, 0, device.Options{})
	if err == nil {
		err = dev.Close()
	}
	if err != nil {
		log.Fatal(err)
	}
	// Output: opening host 0
}
