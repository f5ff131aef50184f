// Command libhalyard is Halyard's C library, with the acme backend. Package capi says how to build it.
package main

import (
	_ "example.com/acme"
	_ "github.com/halyard/halyard/capi"
)

func main() {}
