package halyard

import (
	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/launch"
	"github.com/halyard/halyard/job"
)

func newRunCommand() *cobra.Command {
	var options launch.Options
	command := &cobra.Command{
		Use:   "run --np N [flags] -- PROGRAM [ARGUMENT...]",
		Short: "Start the ranks of a job on this machine",
		Long: `Start N ranks of a program on this machine, each with HALYARD_RANK, HALYARD_SIZE
and HALYARD_JOB set. Rank 0 gets the standard input.

When a rank fails, the others are stopped, and the exit status is that rank's
(128 plus the signal, if it was killed). With --min-np they go on instead, and
--max-restarts replaces the rank or starts the job again. No rank outlives this
command.`,
		Example: `  halyard run --np 4 -- ./train --epochs 3
  halyard run --np 8 --bind -- ./train
  halyard run --np 8 --min-np 6 --max-restarts 3 --log-dir logs -- ./train
  halyard run --np 2 -- go run ./examples/allreduce
  halyard run --np 2 -- sh -c 'echo rank $HALYARD_RANK of $HALYARD_SIZE'`,
		DisableFlagsInUseLine: true,
		RunE: func(_ *cobra.Command, program []string) error {
			switch {
			case options.Size == 0:
				return cmdline.Usage("--np is missing: say how many ranks to start")
			case options.MinSize > options.Size:
				return cmdline.Usage("--min-np %d is more than --np %d", options.MinSize, options.Size)
			case len(program) == 0 || program[0] == "":
				return cmdline.Usage("name the program to start")
			}
			return launch.Run(program, options)
		},
	}
	cmdline.TakeProgram(command)
	addRanksFlag(command, &options.Size, "n", "number of ranks; -np works too")
	flags := command.Flags()
	flags.Var(cmdline.NewFlag(&options.MinSize, "M", "", cmdline.Between(1, job.MaxSize)), "min-np", "go on after a failure while at least M ranks are left")
	flags.Var(cmdline.NewFlag(&options.MaxRestarts, "K", "0", cmdline.AtLeast(0)), "max-restarts", "how often in all to replace a rank or start the job again")
	flags.BoolVar(&options.Bind, "bind", false, "pin each rank to its own cores, near its GPU, and set OMP_NUM_THREADS if unset")
	flags.BoolVar(&options.TagOutput, "tag-output", false, "begin each line of a rank's output with [N]")
	flags.Var(cmdline.NewFlag(&options.LogDir, "DIR", "", cmdline.Path), "log-dir", "also write each process's output to files in DIR")
	return command
}

func addRanksFlag(command *cobra.Command, ranks *int, shorthand, help string) {
	command.Flags().VarP(cmdline.NewFlag(ranks, "N", "", cmdline.Between(1, job.MaxSize)), "np", shorthand, help)
}
