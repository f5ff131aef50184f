// Command devinfo is Halyard's, with the acme backend.
package main

import (
	_ "example.com/acme"
	"github.com/halyard/halyard/cli/devinfo"
)

func main() { devinfo.Main() }
