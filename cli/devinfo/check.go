package devinfo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/backends"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/cmdline"
)

// checkFlags is a devinfo check as it was typed.
type checkFlags struct {
	backend, junit string
	asJSON, list   bool
	options        conformance.Options
}

func newCheckCommand(capabilities []device.Capability) *cobra.Command {
	var f checkFlags
	command := &cobra.Command{
		Use:   "check",
		Short: "Run the conformance suite on a backend",
		Long: `Run the conformance suite on a backend: every device call, symmetric memory and
its collective library, with data checked across processes, a fault in every step
of set-up and teardown, and a search for leaks. The exit status is 1 if a case fails.`,
		Example: `  devinfo check
  devinfo check --backend cuda --require vmm,multicast --junit report.xml
  devinfo check --run '^ccl/' --require collectives,window_register
  devinfo check --run '^(stream|event)/' --json`,
		Args: cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return f.run(command.Context(), command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	flags := command.Flags()
	flags.Var(cmdline.NewFlag(&f.backend, "B", "", parseOptionalBackend), "backend", "test this backend (default: HALYARD_BACKEND, a GPU's, or host)")
	flags.Var(cmdline.NewFlag(&f.options.Pattern, "PATTERN", "", cmdline.Text), "run", "run only the cases that match this regular expression")
	flags.Var(cmdline.NewFlag(&f.options.Require, "CAPS", "", f.requireMore(capabilities)), "require", "fail without these, such as vmm,multicast")
	flags.Var(cmdline.NewFlag(&f.options.Timeout, "TIME", "2m", parseTimeout), "timeout", "take a case for hung after this long")
	flags.BoolVar(&f.list, "list", false, "print the names of the cases, and run none")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON instead of a summary")
	flags.Var(cmdline.NewFlag(&f.junit, "FILE", "", cmdline.Text), "junit", "also write JUnit XML to this file")
	return command
}

func parseOptionalBackend(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	return parseBackend(text)
}

// requireMore leaves it to the suite to refuse a name, as it knows more than these.
func (f *checkFlags) requireMore(known []device.Capability) func(string) ([]device.Capability, error) {
	return func(text string) ([]device.Capability, error) {
		required := f.options.Require
		for _, item := range input.List(text) {
			capability, _ := input.Find(known, item)
			required = append(required, cmp.Or(capability, device.Capability(input.Keyword(item))))
		}
		return required, nil
	}
}

func (f *checkFlags) run(ctx context.Context, stdout, stderr io.Writer) error {
	backend, why, err := chooseBackend(f.backend)
	if err != nil {
		return err
	}
	names, err := f.options.Cases()
	switch {
	case err != nil:
		return cmdline.Usage("%w", err)
	case f.list && (f.asJSON || f.junit != ""):
		return cmdline.Usage("--list prints plain names, and takes neither --json nor --junit")
	case f.list:
		_, err := fmt.Fprintln(stdout, strings.Join(names, "\n"))
		return err
	}
	var junit *os.File
	if f.junit != "" { // now, so that a bad path does not cost a run
		junit, err = os.Create(f.junit)
		if err != nil {
			return cmdline.CannotWrite(f.junit, err)
		}
	}
	fmt.Fprintf(stderr, "checking backend %s%s\n", cmdline.Printable(backend.Name()), why)
	f.options.Progress = func(c conformance.Case) { printProgress(stderr, c) }
	report, err := conformance.Run(ctx, backend, f.options)
	if junit != nil {
		err = errors.Join(err, writeJUnit(junit, report), junit.Close())
	}
	if f.asJSON {
		err = errors.Join(err, cmdline.PrintJSON(stdout, report))
	} else {
		err = errors.Join(err, printSummary(stdout, report))
	}
	if err == nil && report.Failed > 0 {
		err = fmt.Errorf("%d of %d cases failed", report.Failed, len(report.Cases))
	}
	return err
}

// chooseBackend takes the one that halyard.Init would, and says why unless it was named.
func chooseBackend(flag string) (chosen driver.Driver, why string, err error) {
	name := backends.Selection{Backend: flag}.WithDefaults().Backend
	if name == "" {
		chosen = backends.Backend(func(string, error) {})
		if chosen.Name() == host.Name {
			return chosen, ", as no other finds a device", nil
		}
		return chosen, ", the first with a GPU", nil
	}
	source := backends.BackendVariable // the flag has been checked
	if input.Clean(os.Getenv(source)) == "" {
		source = backends.DeviceVariable
	}
	if flag == "" {
		why = ", from " + source
	}
	all := driver.Registered()
	i := slices.IndexFunc(all, func(d driver.Driver) bool { return d.Name() == name })
	if i < 0 {
		return nil, "", cmdline.Usage("%s: there is no backend %s; %w", source, input.Quote(name), cmdline.WantOneOf(device.Backends()))
	}
	return all[i], why, nil
}

func printProgress(w io.Writer, c conformance.Case) {
	detail, _, _ := strings.Cut(cmp.Or(c.Reason, c.Note), "\n")
	line := fmt.Sprintf("%s  %-23s %6.2fs  %s", c.Status, c.Name, c.Seconds, detail)
	fmt.Fprintln(w, cmdline.Printable(strings.TrimSpace(line)))
}

func printSummary(w io.Writer, report conformance.Report) error {
	lines := []string{fmt.Sprintf("conformance suite %s, backend %s, driver %s",
		report.SuiteVersion, report.Backend, cmp.Or(report.DriverVersion, "without a version"))}
	for index, d := range report.Devices {
		lines = append(lines, fmt.Sprintf("device %d: %s (%s)", index, d.Name, d.UUID))
	}
	if library := report.Collectives; library != nil {
		lines = append(lines, fmt.Sprintf("collectives: %s; ranks: %d",
			strings.TrimSpace(strings.Join([]string{library.Name, library.Version, library.Path}, " ")), library.Ranks))
	}
	for _, c := range report.Cases {
		if c.Status != conformance.Pass {
			reason := strings.NewReplacer("\n", "\n    ", "\t", "    ").Replace(c.Reason)
			lines = append(lines, strings.Split(fmt.Sprintf("%s %s: %s", c.Status, c.Name, reason), "\n")...)
		}
	}
	lines = append(lines, fmt.Sprintf("%d passed, %d failed, %d skipped", report.Passed, report.Failed, report.Skipped))
	_, err := fmt.Fprintln(w, printableLines(lines))
	return err
}

func printableLines(lines []string) string {
	for i, line := range lines {
		lines[i] = cmdline.Printable(line)
	}
	return strings.Join(lines, "\n")
}
