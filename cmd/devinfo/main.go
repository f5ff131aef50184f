// Command devinfo says what this machine has, what will work there, and how to fix what will not.
// It also checks the cards' health, and a backend against the conformance suite or its SDK.
package main

import "github.com/halyard/halyard/cli/devinfo"

func main() { devinfo.Main() }
