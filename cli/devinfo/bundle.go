package devinfo

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/bundle"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/inventory"
)

func newBundleCommand() *cobra.Command {
	var scope scope
	command := &cobra.Command{
		Use:   "bundle FILE",
		Short: "Write what a ticket about this machine needs, as a .tar.gz",
		Long: `Write devinfo's reports, versions, limits, variables, the drivers' files and a capture of
sysfs into one .tar.gz; with -, to the standard output. It holds no secret: a variable has
its value only where that is known to be harmless. --sysfs reads the capture back.`,
		Example: `  devinfo bundle node7.tar.gz
  devinfo topo --sysfs node7.tar.gz --sysfs-only`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the file to write, such as node.tar.gz")
			}
			return cmdline.NoArgs(command, args[1:])
		},
		RunE: func(command *cobra.Command, args []string) error {
			file, err := cmdline.Path(input.Clean(args[0]))
			if err != nil {
				return cmdline.Usage("FILE: %w", err)
			}
			b, err := makeBundle(command, &scope)
			if err != nil {
				return err
			}
			if err := cmdline.WriteOutput(command.OutOrStdout(), file, string(b.Packed)); err != nil {
				return err
			}
			return printBundle(command, file, b)
		},
	}
	scope.declare(command)
	return command
}

func makeBundle(command *cobra.Command, s *scope) (*bundle.Bundle, error) {
	opened, err := openSysfs(s.Options)
	if err != nil {
		return nil, err
	}
	options := bundle.Options{Topology: opened.Topology(), Version: command.Root().Version, System: "/", Timeout: s.Timeout}
	flags := []string{"--timeout=" + s.Timeout.String()}
	if s.Sysfs != "" {
		flags = append(flags, "--sysfs="+s.Sysfs)
	}
	if s.sysfsOnly {
		flags, options.System = append(flags, "--sysfs-only"), ""
	}
	for _, report := range bundledReports(command.Root()) {
		options.Reports = append(options.Reports, bundle.Report{File: report.File, Args: slices.Concat(report.Args, flags)})
	}
	b, err := bundle.Make(command.Context(), options)
	if errors.Is(err, errs.ErrInvalidArgument) {
		return nil, cmdline.Usage("--sysfs: %w", errors.Unwrap(err))
	}
	return b, err
}

func bundledReports(root *cobra.Command) []bundle.Report {
	reports := []bundle.Report{
		{File: "devinfo.txt"}, {File: "devinfo.json", Args: []string{"--json"}},
		{File: "topo.txt", Args: []string{"topo"}}, {File: "topo.json", Args: []string{"topo", "--json"}},
	}
	if root.Flags().Lookup("all") != nil {
		reports[0].Args = []string{"--all"}
	}
	if slices.ContainsFunc(root.Commands(), func(c *cobra.Command) bool { return c.Name() == "health" }) {
		reports = append(reports, bundle.Report{File: "health.json", Args: []string{"health", "--json"}})
	}
	return reports
}

func printBundle(command *cobra.Command, file string, b *bundle.Bundle) error {
	out := command.OutOrStdout()
	if file == cmdline.StandardOutput {
		out, file = command.ErrOrStderr(), "the standard output"
	}
	lines := []string{
		fmt.Sprintf("Wrote %s (%s), which unpacks into %s:", input.Brief(file), format.Size(len(b.Packed)), b.Folder),
		"  " + strings.Join(b.Contents, " "),
	}
	for _, failure := range b.Failures {
		lines = append(lines, "Incomplete: "+failure)
	}
	for _, line := range lines {
		if _, err := fmt.Fprintln(out, cmdline.Printable(line)); err != nil {
			return err
		}
	}
	return nil
}

// openSysfs lets --sysfs name a bundle.
func openSysfs(options inventory.Options) (inventory.Options, error) {
	where, err := bundle.OpenSysfs(options.Sysfs)
	if err != nil {
		return options, cmdline.Usage("--sysfs: %w", err)
	}
	options.Sysfs, options.FS = where.Sysfs, where.FS
	return options, nil
}
