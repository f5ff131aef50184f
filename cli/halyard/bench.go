package halyard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/backends"
	"github.com/halyard/halyard/internal/cli/bench"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/launch"
	"github.com/halyard/halyard/internal/cluster/launchenv"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
)

func newBenchCommand() *cobra.Command {
	var flags benchFlags
	command := &cobra.Command{
		Use:   "bench OP",
		Short: "Time and verify a collective or a transfer",
		Long: `Time and verify a collective or a transfer, with the flags and columns of
nccl-tests.

OP is a collective:
  ` + strings.Join(bench.CollectiveNames(), "\n  ") + `
or a transfer between two ranks:
  ` + strings.Join(bench.TransferNames(), "\n  ") + `

With --np, it starts that many ranks. Without, it is one rank of the job that
halyard run, mpirun, srun or torchrun started. Sizes are written as in 8, 64K
or 1.5G, in powers of 1024. Wrong data exits with status 1.

Each process drives one device, as with -g 1 -t 1. The flags of nccl-tests that
are not listed here are accepted with their default values.`,
		Example: `  halyard bench all_reduce --np 2 -b 8 -e 64M -f 2 -R 2
  halyard bench reduce --np 3 -b 1M -e 1M -d all -o all -r all --json
  halyard bench kv --np 2 --pieces 100000 -b 1K --transport tcp
  mpirun -np 4 halyard bench alltoall -b 64M`,
		ValidArgs: bench.OpNames(),
		RunE: func(command *cobra.Command, args []string) error {
			if err := flags.complete(command, args); err != nil {
				return err
			}
			if flags.ranks > 0 && !flags.spawned {
				return spawnBench(command.Context(), &flags)
			}
			return joinBench(command, &flags)
		},
	}
	flags.declare(command)
	cmdline.Suggest(command, "backend", device.Backends()...)
	return command
}

// spawnBench starts this very command line once for each rank.
func spawnBench(ctx context.Context, flags *benchFlags) error {
	if err := flags.checkFor(flags.ranks); err != nil {
		return err
	}
	// Any other failure is left to the ranks, which can say whose it is.
	if err := tryVariables(ctx, flags); errors.Is(err, errs.ErrInvalidArgument) {
		return cmdline.Usage("%w", err)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return launch.Run(append([]string{self, "--" + spawnedFlag + "=true"}, os.Args[1:]...), launch.Options{Size: flags.ranks})
}

// tryVariables reads the HALYARD_* variables as a rank would, so that a bad one is
// reported once and not by every rank.
func tryVariables(ctx context.Context, flags *benchFlags) error {
	group, err := job.Join(ctx, job.Options{Size: 1})
	if err != nil {
		return err
	}
	if err := group.Close(); err != nil {
		return err
	}
	for rank := range max(1, min(flags.ranks, len(flags.backends))) {
		backend, _, err := backends.Selection{Backend: flags.backendOf(rank)}.WithDefaults().Find(0)
		if err == nil && flags.Transfer == nil {
			err = tryLibrary(backend)
		}
		if err != nil {
			return err
		}
	}
	if flags.Transfer == nil && len(flags.backends) < 2 && !netconn.TakesAll(flags.Transport) {
		return nil // the ranks open no engine
	}
	host := group.Host().String()
	engine, err := p2p.Open(p2p.Options{Listen: host, Advertise: host, Transport: flags.Transport})
	if err != nil {
		return errs.New(errs.ErrInvalidArgument, "%w", err) // every rank would fail alike
	}
	return engine.Close()
}

// tryLibrary loads the backend's collective library.
func tryLibrary(backend string) error {
	for _, library := range driver.Registered() {
		if library.Backend() == backend {
			_, err := library.Probe()
			return err
		}
	}
	return nil
}

// backendOf returns what --backend names for the rank, if anything.
func (f *benchFlags) backendOf(rank int) string {
	if len(f.backends) == 0 {
		return ""
	}
	return f.backends[rank%len(f.backends)]
}

// joinBench is one rank of the launcher's job.
func joinBench(command *cobra.Command, flags *benchFlags) error {
	place, err := launchenv.Detect(command.Context())
	if err != nil {
		return cmdline.Usage("%w", err)
	}
	if err := flags.checkFor(place.Size); err != nil {
		return err
	}
	options := halyard.Options{Backend: flags.backendOf(place.Rank), Transport: flags.Transport}
	start := halyard.Init
	if flags.Transfer != nil {
		start = initWithoutComm
	}
	rank, err := start(command.Context(), options)
	if errors.Is(err, errs.ErrInvalidArgument) { // its arguments are the user's HALYARD_* variables
		return cmdline.Usage("%w", err)
	} else if err != nil {
		return err
	}
	printer := bench.Table(command.OutOrStdout())
	if flags.json {
		printer = bench.JSON(command.OutOrStdout())
	}
	err = errors.Join(bench.Run(command.Context(), rank, flags.Config, printer), rank.Close())
	if err != nil && place.Size > 1 {
		return fmt.Errorf("[rank %d] %w", place.Rank, err)
	}
	return err
}

// initWithoutComm also serves ranks that share a GPU, or have no collective library.
func initWithoutComm(ctx context.Context, options halyard.Options) (*halyard.Rank, error) {
	group, err := job.Join(ctx, job.Options{})
	if err != nil {
		return nil, err
	}
	rank := &halyard.Rank{Job: group}
	rank.Device, err = backends.Selection{Backend: options.Backend}.WithDefaults().Open(group.LocalRank())
	if err := group.Vote(ctx, err); err != nil {
		return nil, errors.Join(err, rank.Close())
	}
	return rank, nil
}
