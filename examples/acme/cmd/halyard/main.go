// Command halyard is Halyard's, with the acme backend.
package main

import (
	_ "example.com/acme"
	"github.com/halyard/halyard/cli/halyard"
)

func main() { halyard.Main() }
