// Package devinfo is the devinfo command. To build it with a backend of your own,
// import that backend in a main package that calls [Main].
package devinfo

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	_ "github.com/halyard/halyard" // every backend and collective library
	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/inventory"
)

// Main runs the command on the process's arguments, and exits.
func Main() {
	conformance.Serve(driver.Registered()...)
	inventory.Serve()
	cmdline.Main(newCommand())
}

func newCommand() *cobra.Command {
	var (
		scope       scope
		required    []device.Capability
		asJSON, all bool
	)
	command := &cobra.Command{
		Use:   "devinfo",
		Short: "Say what this machine has, what will work, and how to mend what will not",
		Long: `List this machine's problems with their remedies, its devices and collective libraries,
and what each can do. A problem is no failure here (it is for devinfo health); with --require,
the exit status is 1 unless every GPU (or else the CPU) has those capabilities.`,
		Example: `  devinfo
  devinfo --all
  devinfo --backend cuda --require vmm,multicast,window_register
  devinfo --json | jq '.findings[] | select(.problem)'
  devinfo health
  devinfo topo
  devinfo check --backend host`,
		RunE: func(command *cobra.Command, _ []string) error {
			if required != nil && scope.sysfsOnly {
				return cmdline.Usage("--require needs the drivers' answers, which --sysfs-only leaves out")
			}
			scope.Brief = !all && !asJSON
			m, err := scope.collect(command, inventory.Everything)
			if err != nil {
				return err
			}
			switch {
			case asJSON:
				err = cmdline.PrintJSON(command.OutOrStdout(), m)
			case all:
				err = printReport(newPage(command.OutOrStdout()), m)
			default:
				err = printAnswer(newPage(command.OutOrStdout()), m)
			}
			if required != nil {
				err = errors.Join(err, m.Require(required))
			}
			return err
		},
	}
	capabilities := slices.Concat(inventory.DeviceCapabilities, inventory.LibraryCapabilities)
	flags := command.Flags()
	flags.BoolVar(&all, "all", false, "also show the vendors that have no card here, and why each capability is off")
	flags.BoolVar(&asJSON, "json", false, "print JSON instead of tables")
	flags.Var(listFlag(&required, "CAPS", cmdline.OneOf(capabilities...)), "require", "exit with 1 unless every selected device has these, such as vmm,multicast")
	flags.Var(listFlag(&scope.Backends, "B[,B...]", parseBackend), "backend", "select only these backends")
	scope.declare(command)
	scope.declareIgnore(command)
	cmdline.Suggest(command, "require", capabilities...)
	cmdline.Suggest(command, "backend", device.Backends()...)

	command.AddCommand(newBundleCommand())
	check := newCheckCommand(capabilities)
	cmdline.Suggest(check, "require", capabilities...)
	cmdline.Suggest(check, "backend", device.Backends()...)
	command.AddCommand(newHealthCommand())
	command.AddCommand(check, newTopoCommand(), newLabelsCommand())
	command.AddCommand(newABICommand())
	return cmdline.Program(command)
}
