// Command halyard is Halyard's, with the zeta backend.
package main

import (
	_ "example.com/zeta"
	"github.com/halyard/halyard/cli/halyard"
)

func main() { halyard.Main() }
