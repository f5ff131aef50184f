package device_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/host"
)

// Bytes go to the device and back on a stream. Only the backend's name depends on the chip.
func Example() {
	dev, err := device.Open("host", 0, device.Options{})
	if err != nil {
		log.Fatal(err)
	}
	buffer, err := dev.Alloc(device.DeviceMemory, 5)
	if err != nil {
		log.Fatal(err)
	}
	stream, err := dev.NewStream()
	if err != nil {
		log.Fatal(err)
	}
	back := make([]byte, 5)
	if err := errors.Join(
		stream.Copy(buffer.Span(), device.SpanOf([]byte("hello"))),
		stream.Copy(device.SpanOf(back), buffer.Span()),
		stream.Wait(context.Background()),
		stream.Close(), buffer.Close(), dev.Close(),
	); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", back)
	// Output: hello
}
