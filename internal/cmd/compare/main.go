// Command compare is make bench: Halyard's all-reduce beside those of Open MPI and
// MPICH, measured in one run and printed as Markdown.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/bench/mpi"
	"github.com/halyard/halyard/internal/cmdline"
	"github.com/halyard/halyard/internal/prose"
)

// ranks is also the number of cores that a run needs.
const ranks = 2

// workload is the same for every contender.
type workload struct{ bytes, warmups, iterations int }

// The counts make each timed loop last some tenths of a second.
var (
	timedWorkloads  = []workload{{8, 20_000, 200_000}, {4 << 10, 10_000, 100_000}, {1 << 20, 100, 1000}, {64 << 20, 2, 10}}
	memoryWorkloads = []workload{{8, 0, 200_000}, {64 << 20, 0, 10}, {640 << 20, 0, 2}}
)

type options struct {
	halyard, openMPI, mpich string
	rounds                  int
}

func main() {
	var o options
	command := &cobra.Command{
		Use:     "compare --halyard PROGRAM --openmpi PREFIX --mpich PREFIX",
		Short:   "Measure Halyard's all-reduce beside Open MPI's and MPICH's",
		Example: "  go run ./internal/cmd/compare --halyard bin/halyard --openmpi /opt/openmpi --mpich /opt/mpich",
		Args:    cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.halyard == "" || o.openMPI == "" || o.mpich == "" {
				return cmdline.Usage("--halyard, --openmpi and --mpich are all needed")
			}
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return run(ctx, o)
		},
	}
	command.Flags().StringVar(&o.halyard, "halyard", "", "the halyard `PROGRAM`")
	command.Flags().StringVar(&o.openMPI, "openmpi", "", "the `PREFIX` that Open MPI is installed under")
	command.Flags().StringVar(&o.mpich, "mpich", "", "the `PREFIX` that MPICH is installed under")
	command.Flags().Var(cmdline.NewFlag(&o.rounds, "N", "5", cmdline.AtLeast(1)), "rounds", "how often to time each")
	cmdline.Main(command)
}

func run(ctx context.Context, o options) error {
	again, err := mpi.Isolate(ctx, os.Args[1:]...)
	if err != nil {
		return err
	}
	if again != nil {
		again.Stdout, again.Stderr = os.Stdout, os.Stderr
		if err := again.Run(); err != nil {
			return fmt.Errorf("in a network namespace of its own: %w", err)
		}
		return nil
	}
	scratch, err := os.MkdirTemp("", "halyard-compare-")
	if err != nil {
		return err
	}
	return errors.Join(compare(ctx, o, scratch), os.RemoveAll(scratch))
}

func compare(ctx context.Context, o options, scratch string) error {
	contenders, err := prepare(ctx, o, scratch)
	if err != nil {
		return err
	}
	times, err := measureTimes(ctx, contenders, o.rounds)
	if err != nil {
		return err
	}
	fmt.Print(timeTable(contenders, timedWorkloads, times))
	extras, err := measureMemory(ctx, contenders)
	if err != nil {
		return err
	}
	_, err = fmt.Print("\n", memoryTable(contenders, memoryWorkloads, extras))
	return err
}

// timings holds microseconds by contender and round.
type timings [][]float64

// measureTimes runs the contenders back to back at each size, so that drift in the
// machine's speed hits all alike. Each round begins with another of them.
func measureTimes(ctx context.Context, contenders []contender, rounds int) ([]timings, error) {
	times := make([]timings, len(timedWorkloads))
	for i := range times {
		times[i] = make(timings, len(contenders))
	}
	for round := range rounds {
		fmt.Fprintf(os.Stderr, "timing: round %d of %d\n", round+1, rounds)
		for i, w := range timedWorkloads {
			for turn := range contenders {
				c := (round + turn) % len(contenders)
				microseconds, err := contenders[c].run(ctx, w)
				if err != nil {
					return nil, err
				}
				times[i][c] = append(times[i][c], microseconds)
			}
		}
	}
	return times, nil
}

// measureMemory returns bytes by workload and contender.
func measureMemory(ctx context.Context, contenders []contender) ([][]int, error) {
	extras := make([][]int, len(memoryWorkloads))
	for i, w := range memoryWorkloads {
		fmt.Fprintf(os.Stderr, "memory: %s\n", prose.Size(w.bytes))
		for _, c := range contenders {
			extra, err := c.extraMemory(ctx, w)
			if err != nil {
				return nil, err
			}
			extras[i] = append(extras[i], extra)
		}
	}
	return extras, nil
}
