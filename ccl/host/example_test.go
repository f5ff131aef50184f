package host_test

import (
	"fmt"
	"log"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/host"
)

func Example() {
	library, err := host.Driver().Probe()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(library.Capabilities[ccl.CapWindowRegister].Supported)
	// Output: true
}
