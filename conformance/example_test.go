package conformance_test

import (
	"context"
	"fmt"
	"log"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device/host"
)

// This is a main function: each case runs in copies of the program, which Serve takes over.
func Example() {
	conformance.Serve(host.Driver())
	report, err := conformance.Run(context.Background(), host.Driver(), conformance.Options{Pattern: "^copy/"})
	if err != nil {
		log.Fatal(err)
	}
	for _, c := range report.Cases {
		fmt.Println(c.Status, c.Name, c.Reason)
	}
}
