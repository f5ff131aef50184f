// Package halyard is the halyard command. To build it with a backend of your own,
// import that backend in a main package that calls [Main].
package halyard

import (
	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/cli/cmdline"
)

// Main runs the command on the process's arguments, and exits.
func Main() { cmdline.Main(newCommand()) }

func newCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "halyard",
		Short: "Launch the ranks of a job, see what they wait for, and measure collectives",
		Example: `  halyard run --np 4 -- ./train --epochs 3
  halyard status
  halyard bench all_reduce --np 2 -b 8 -e 64M -f 2`,
		RunE: func(*cobra.Command, []string) error { return cmdline.Usage("name a command: run, status or bench") },
	}
	root.AddCommand(newRunCommand(), newStatusCommand(), newBenchCommand())
	return cmdline.Program(root)
}
