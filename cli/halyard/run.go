package halyard

import (
	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/launch"
	"github.com/halyard/halyard/job"
)

func newRunCommand() *cobra.Command {
	var ranks int
	command := &cobra.Command{
		Use:   "run --np N -- PROGRAM [ARGUMENT...]",
		Short: "Start the ranks of a job on this machine",
		Long: `Start N ranks of a program on this machine, each with HALYARD_RANK, HALYARD_SIZE
and HALYARD_JOB set. Rank 0 gets the standard input.

When a rank fails, the others are stopped, and the exit status is that rank's
(128 plus the signal, if it was killed). No rank outlives this command.`,
		Example: `  halyard run --np 4 -- ./train --epochs 3
  halyard run --np 2 -- go run ./examples/allreduce
  halyard run --np 2 -- sh -c 'echo rank $HALYARD_RANK of $HALYARD_SIZE'`,
		DisableFlagsInUseLine: true,
		RunE: func(_ *cobra.Command, program []string) error {
			switch {
			case ranks == 0:
				return cmdline.Usage("--np is missing: say how many ranks to start")
			case len(program) == 0 || program[0] == "":
				return cmdline.Usage("name the program to start")
			}
			return launch.Run(ranks, program)
		},
	}
	cmdline.TakeProgram(command)
	addRanksFlag(command, &ranks, "n", "number of ranks; -np works too")
	return command
}

func addRanksFlag(command *cobra.Command, ranks *int, shorthand, help string) {
	command.Flags().VarP(cmdline.NewFlag(ranks, "N", "", cmdline.Between(1, job.MaxSize)), "np", shorthand, help)
}
