// Command compare is make bench: Halyard's collectives beside those of Open MPI and
// MPICH, its transfers beside UCX's and its PyTorch backend beside Gloo, measured in one
// run and printed as Markdown.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/tools/compare/mpi"
)

// ranks is also the number of cores that a run needs.
const ranks = 2

type options struct {
	halyard, openMPI, mpich string
	nixlAgent, python       string
	rounds                  int
	rows                    *regexp.Regexp
	output                  string
	scratch                 string // a folder for this run
}

func main() {
	var o options
	command := &cobra.Command{
		Use:     "compare --halyard PROGRAM --openmpi PREFIX --mpich PREFIX",
		Short:   "Measure Halyard's collectives beside MPI's, and its transfers beside UCX's",
		Example: "  go run ./tools/compare --halyard bin/halyard --openmpi /opt/openmpi --mpich /opt/mpich",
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
	command.Flags().StringVar(&o.openMPI, "openmpi", "", "the `PREFIX` that Open MPI and UCX are installed under")
	command.Flags().StringVar(&o.mpich, "mpich", "", "the `PREFIX` that MPICH is installed under")
	command.Flags().StringVar(&o.nixlAgent, "nixl-agent", "", "the `PROGRAM` that make builds in plugins/nixl, for the rows named nixl")
	command.Flags().StringVar(&o.python, "python", "", "a Python `PROGRAM` that has PyTorch and the package halyard, for the rows named torch")
	command.Flags().Var(cmdline.NewFlag(&o.rounds, "N", "9", cmdline.AtLeast(1)), "rounds", "how often to time each")
	command.Flags().Var(cmdline.NewFlag(&o.rows, "PATTERN", ".", regexp.Compile), "rows", "measure only the rows whose names, such as put/shm/1MiB, match")
	command.Flags().StringVar(&o.output, "output", "", "also write `NAME`.json and NAME.svg")
	command.AddCommand(newPlainCommand(), newIdleCommand(), newWakeCommand())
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
	o.scratch, err = os.MkdirTemp("", "halyard-compare-")
	if err != nil {
		return err
	}
	return errors.Join(compare(ctx, o), os.RemoveAll(o.scratch))
}

func compare(ctx context.Context, o options) error {
	times, memory, err := collectiveSections(ctx, o)
	if err != nil {
		return err
	}
	transfers, err := transferSection(o)
	if err != nil {
		return err
	}
	idle, err := idleSection(o)
	if err != nil {
		return err
	}
	wake, err := wakeSection(o)
	if err != nil {
		return err
	}
	// Its ranks stay until the end, so it comes last.
	torch, stopTorch := torchSection(o)
	defer stopTorch()
	sections, err := selected([]section{times, memory, idle, wake, transfers, nixlSection(o), torch}, o.rows)
	if err != nil {
		return err
	}
	var ratios []ratio
	for _, s := range sections {
		if err := s.measure(ctx); err != nil {
			return err
		}
		if _, err := fmt.Println(s.table(s.rows)); err != nil {
			return err
		}
		if !s.untimed {
			ratios = append(ratios, ratiosOf(s.rows)...)
		}
	}
	if o.output == "" {
		return nil
	}
	return write(o.output, ratios)
}

func write(name string, ratios []ratio) error {
	encoded, err := json.MarshalIndent(struct {
		Schema int     `json:"schema"`
		Ratios []ratio `json:"ratios"`
	}{1, ratios}, "", " ")
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(name+".json", encoded, 0o666), os.WriteFile(name+".svg", []byte(chart(ratios)), 0o666))
}
