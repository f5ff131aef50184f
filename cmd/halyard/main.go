// Command halyard launches the ranks of a job and measures collectives.
package main

import "github.com/halyard/halyard/cli/halyard"

func main() { halyard.Main() }
