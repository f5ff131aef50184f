// Command halyard launches the ranks of a job, shows what they wait for, and measures collectives and transfers.
package main

import "github.com/halyard/halyard/cli/halyard"

func main() { halyard.Main() }
