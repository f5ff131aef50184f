package halyard

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/status"
)

type statusOptions struct {
	job, trace       string
	json, prometheus bool
}

func newStatusCommand() *cobra.Command {
	var o statusOptions
	command := &cobra.Command{
		Use:   "status [JOB]",
		Short: "Show who is waiting for whom in your running jobs",
		Long: `Ask your jobs on this machine, and through them their ranks elsewhere, who is
waiting for whom, in which call and for how long, and which rank is usually late.
The jobs are not disturbed, and may be stuck or suspended.

JOB is a job's name (HALYARD_JOB). Without it, all are shown.`,
		Example: `  halyard status
  halyard status train --json
  halyard status --prometheus
  halyard status train --trace calls.json`,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				o.job = input.Clean(args[0])
			}
			switch {
			case len(args) > 1:
				return cmdline.Usage("unexpected argument %s: name one job, or none for all", input.Quote(args[1]))
			case len(args) == 1 && o.job == "":
				return cmdline.Usage("the job's name is empty: leave it out to see all jobs")
			case o.json && o.prometheus:
				return cmdline.Usage("--json and --prometheus both print to standard output: choose one")
			case o.trace == cmdline.StandardOutput && (o.json || o.prometheus):
				return cmdline.Usage("--trace - needs standard output to itself: name a file")
			}
			return o.run(command)
		},
	}
	flags := command.Flags()
	flags.BoolVar(&o.json, "json", false, "print JSON")
	flags.BoolVar(&o.prometheus, "prometheus", false, "print calls, bytes, time and lateness in Prometheus's text format")
	flags.Var(cmdline.NewFlag(&o.trace, "FILE", "", cmdline.Path), "trace", "also write the recorded calls of all ranks as a timeline for Perfetto")
	return command
}

func (o statusOptions) run(command *cobra.Command) error {
	report, err := status.Gather(command.Context(), o.job, o.trace != "")
	if err != nil {
		return err
	}
	stdout := command.OutOrStdout()
	switch {
	case o.json:
		err = cmdline.PrintJSON(stdout, report)
	case o.prometheus:
		_, err = io.WriteString(stdout, report.Prometheus())
	case o.trace != cmdline.StandardOutput:
		_, err = io.WriteString(stdout, report.Text(o.job))
	}
	if err != nil || o.trace == "" {
		return err
	}
	if o.trace != cmdline.StandardOutput && !report.HasAnswers() { // an earlier trace may be all that is left of the job
		fmt.Fprintf(command.ErrOrStderr(), "%s: no job has answered, so %s is not written\n", command.CommandPath(), input.Quote(o.trace))
		return nil
	}
	trace, err := report.Trace()
	if err != nil {
		return err
	}
	return cmdline.WriteOutput(stdout, o.trace, trace)
}
