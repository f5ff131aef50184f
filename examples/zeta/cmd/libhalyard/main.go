// Command libhalyard is Halyard's C library, with the zeta backend. Package capi says how to build it.
package main

import (
	_ "example.com/zeta"
	_ "github.com/halyard/halyard/capi"
)

func main() {}
