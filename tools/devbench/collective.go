//go:build cgo && gpu

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/job"
)

const collectiveRounds, collectiveCalls = 31, 100

// skipError has the exit status that the hardware kit takes for a skip.
type skipError struct{ error }

func (skipError) ExitStatus() int { return 77 }

func newCollectiveCommand() *cobra.Command {
	var backend string
	command := &cobra.Command{
		Use:   "collective",
		Short: "Compare the cost of queueing a collective with that of the bare library's call",
		Args:  cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			library, err := libraryFor(backend)
			if err != nil {
				return err
			}
			c, err := compareWithLibrary(command.Context(), library)
			if err != nil {
				return err
			}
			title := fmt.Sprintf("Cost of one call with one rank of %s %s", library.Name, library.Version)
			return errors.Join(c.print(command.Context(), command.OutOrStdout(), title), c.Close())
		},
	}
	declareGPUBackend(command, &backend)
	return command
}

func libraryFor(backend string) (ccl.Library, error) {
	all := ccl.Libraries()
	library := all[slices.IndexFunc(all, func(l ccl.Library) bool { return l.Backend == backend })]
	if errors.Is(library.Err, errs.ErrNotSupported) {
		return library, skipError{library.Err}
	}
	return library, library.Err
}

func compareWithLibrary(ctx context.Context, library ccl.Library) (*comparison, error) {
	c := &comparison{rounds: collectiveRounds, callsPerRound: collectiveCalls}
	return c, c.open(library.Backend, func() error {
		byHand, err := c.allReduceByHand(library)
		if err != nil {
			return err
		}
		groups, err := job.Local(ctx, 1)
		if err != nil {
			return err
		}
		c.Defer(groups[0].Close)
		add := func(name string, options ccl.Options) error {
			comm, err := ccl.New(ctx, groups[0], c.device, options)
			if err != nil {
				return err
			}
			c.Defer(comm.Close)
			ours := func() error { return comm.AllReduce(ctx, c.src, c.dst, ccl.Float32, ccl.Sum, c.stream) }
			c.rows = append(c.rows, row{name, c.own, ours, byHand, false})
			return nil
		}
		return errors.Join(add("all-reduce", ccl.Options{}), add("all-reduce, Options.Blocking", ccl.Options{Blocking: true}))
	})
}
