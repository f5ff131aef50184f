package mccl_test

import (
	"fmt"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/mccl"
)

// What the library can do is known before any communicator is made.
func Example() {
	library, err := mccl.Driver().Probe()
	if err != nil {
		fmt.Println("none to be had:", err)
		return
	}
	fmt.Println(library.Version, library.Capabilities[ccl.CapWindowRegister])
}
