package cuda_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/errs"
)

func Example() {
	gpus, err := device.List(cuda.Name)
	if errors.Is(err, errs.ErrNotSupported) {
		fmt.Println("none to be had:", err) // says what was tried, and what to do
	} else if err != nil {
		log.Fatal(err) // a broken driver, which should not be passed over
	}
	for _, gpu := range gpus {
		fmt.Println(gpu.BusID, gpu.Name)
	}
}
