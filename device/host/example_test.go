package host_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
)

// The CPU can view the memory of this backend as a slice.
func Example() {
	dev, err := device.Open(host.Name, 0, device.Options{})
	if err != nil {
		log.Fatal(err)
	}
	buffer, err := dev.Alloc(device.ShareableMemory, 4)
	if err != nil {
		log.Fatal(err)
	}
	view, err := device.UnsafeSlice[byte](buffer.Span())
	if err = errors.Join(err, dev.Fill(buffer.Span(), 7)); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d\n", view)
	if err := errors.Join(buffer.Close(), dev.Close()); err != nil {
		log.Fatal(err)
	}
	// Output: [7 7 7 7]
}
