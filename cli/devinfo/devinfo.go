// Package devinfo is the devinfo command. To build it with a backend of your own,
// import that backend in a main package that calls [Main].
package devinfo

import (
	"github.com/spf13/cobra"

	_ "github.com/halyard/halyard" // every backend and collective library
	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/cmdline"
)

// Main runs the command on the process's arguments, and exits.
func Main() {
	conformance.Serve(driver.Registered()...)
	cmdline.Main(newCommand())
}

func newCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "devinfo",
		Short: "List this machine's devices and collective libraries",
		Long: `List this machine's devices and collective libraries, what each can do, and the
reason for everything that is off.`,
		Example: `  devinfo
  devinfo --json | jq '.backends[] | select(.available) | .name'
  devinfo check --backend host`,
		Args: cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if asJSON {
				return cmdline.PrintJSON(command.OutOrStdout(), survey())
			}
			return printTables(command.OutOrStdout(), survey())
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON instead of tables")
	command.AddCommand(newCheckCommand())
	return command
}
