package devinfo

import (
	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/inventory"
)

func newTopoCommand() *cobra.Command {
	var (
		scope   scope
		asJSON  bool
		picture string
	)
	command := &cobra.Command{
		Use:   "topo",
		Short: "Show how accelerators and NICs are wired",
		Long: `Show the distance between every two accelerators and RDMA NICs, of any vendor, with
the labels of nvidia-smi topo -m; and for each its NUMA node, CPUs and nearest NIC.`,
		Example: `  devinfo topo
  devinfo topo --svg node.svg
  devinfo topo --sysfs saved/sys --sysfs-only
  devinfo topo --json | jq -r '.devices[] | select(.kind == "gpu") | .nearest_nic'`,
		Args: cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if asJSON && picture == cmdline.StandardOutput {
				return cmdline.Usage("--json and --svg - cannot share the standard output")
			}
			m, err := scope.collect(command, inventory.ListsOnly)
			if err != nil {
				return err
			}
			w := newWiring(m)
			if picture != "" {
				if err := cmdline.WriteOutput(command.OutOrStdout(), picture, draw(w)); err != nil || picture == cmdline.StandardOutput {
					return err
				}
			}
			if asJSON {
				return cmdline.PrintJSON(command.OutOrStdout(), w)
			}
			p := newPage(command.OutOrStdout())
			addMatrix(p, w)
			p.addText(noAccelerator(m))
			addFindings(p, w.Findings, offHeading)
			return p.print()
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON instead of the matrix")
	command.Flags().Var(cmdline.NewFlag(&picture, "FILE", "", cmdline.Path), "svg", "also draw a picture into this file; with -, print only that")
	scope.declare(command)
	scope.declareIgnore(command)
	return command
}
