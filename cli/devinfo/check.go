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
	"time"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/choice"
	"github.com/halyard/halyard/internal/cmdline"
)

// checkFlags is a devinfo check as it was typed.
type checkFlags struct {
	backend, junit string
	require        []string
	asJSON         bool
	options        conformance.Options
}

func newCheckCommand() *cobra.Command {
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
	flags.StringVar(&f.backend, "backend", "", "test backend `B` (default: HALYARD_BACKEND, a GPU's, or host)")
	flags.StringVar(&f.options.Pattern, "run", "", "run only the cases that match the regular expression `PATTERN`")
	flags.StringSliceVar(&f.require, "require", nil, "fail without these `CAPS`, such as vmm,multicast")
	flags.Var(cmdline.NewFlag(&f.options.Timeout, "TIME", "2m", parseTimeout), "timeout", "take a case for hung after this long")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON instead of a summary")
	flags.StringVar(&f.junit, "junit", "", "also write JUnit XML to `FILE`")
	return command
}

func parseTimeout(text string) (time.Duration, error) {
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout <= 0 {
		return 0, errors.New("want a positive time such as 30s or 5m")
	}
	return timeout, nil
}

func (f *checkFlags) run(ctx context.Context, stdout, stderr io.Writer) error {
	backend, why, err := chooseBackend(f.backend)
	if err != nil {
		return err
	}
	for _, name := range f.require {
		f.options.Require = append(f.options.Require, device.Capability(strings.TrimSpace(name)))
	}
	if err := f.options.Validate(); err != nil {
		return cmdline.Usage("%w", err)
	}
	var junit *os.File
	if f.junit != "" { // now, so that a bad path does not cost a run
		if junit, err = os.Create(f.junit); err != nil {
			return err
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
	all, name := driver.Registered(), cmp.Or(flag, os.Getenv(choice.BackendVariable))
	if name == "" {
		if chosen = choice.Backend(func(string, error) {}); chosen.Name() == host.Name {
			return chosen, ", as no other finds a device", nil
		}
		return chosen, ", the first with a GPU", nil
	}
	i := slices.IndexFunc(all, func(d driver.Driver) bool { return d.Name() == name })
	if i < 0 {
		source := choice.BackendVariable
		if flag != "" {
			source = "--backend"
		}
		return nil, "", cmdline.Usage("%s: there is no backend %q; %w", source, name, cmdline.WantOneOf(device.Backends()))
	}
	if flag == "" {
		why = ", from HALYARD_BACKEND"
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
	for i, line := range lines {
		lines[i] = cmdline.Printable(line)
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}
