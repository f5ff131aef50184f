package nccl_test

import (
	"fmt"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/nccl"
)

// What the library can do is known before any communicator is made.
func Example() {
	library, err := nccl.Driver().Probe()
	if err != nil {
		fmt.Println("none to be had:", err)
		return
	}
	fmt.Println(library.Version, library.Capabilities[ccl.CapWindowRegister])
}
