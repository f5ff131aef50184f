// Command devinfo is Halyard's, with the zeta backend.
package main

import (
	_ "example.com/zeta"
	"github.com/halyard/halyard/cli/devinfo"
)

func main() { devinfo.Main() }
