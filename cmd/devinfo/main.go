// Command devinfo lists the backends, devices and collective libraries of this machine.
package main

import "github.com/halyard/halyard/cli/devinfo"

func main() { devinfo.Main() }
