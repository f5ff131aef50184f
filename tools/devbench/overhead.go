//go:build cgo && gpu

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
	"github.com/halyard/halyard/internal/cli/cmdline"
)

const (
	// A real driver blocks the caller once some thousand calls are queued.
	queuedRounds, queuedCalls = 51, 500
	emptyRounds, emptyCalls   = 101, 20_000
)

func newOverheadCommand() *cobra.Command {
	var backend string
	var empty bool
	command := &cobra.Command{
		Use:   "overhead",
		Short: "Compare the cost of a call with that of a hand-written one",
		Args:  cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if empty && backend != cuda.Name {
				return cmdline.Usage("the empty library stands in for %s only", cuda.Name)
			}
			c, err := compareWithDriver(command.Context(), backend, empty)
			if err != nil {
				return err
			}
			return errors.Join(c.print(command.Context(), command.OutOrStdout(), "Cost of one call"), c.Close())
		},
	}
	declareGPUBackend(command, &backend)
	command.Flags().BoolVar(&empty, "empty", false, "call a library that does nothing, instead of the driver; needs gcc")
	return command
}

func declareGPUBackend(command *cobra.Command, backend *string) {
	command.Flags().Var(cmdline.NewFlag(backend, "B", cuda.Name, cmdline.OneOf(tables()...)), "backend", "measure this backend")
}

func compareWithDriver(ctx context.Context, backend string, empty bool) (c *comparison, err error) {
	c = &comparison{rounds: queuedRounds, callsPerRound: queuedCalls}
	if empty {
		c.rounds, c.callsPerRound = emptyRounds, emptyCalls
		c.emptyQueryCode, err = loadEmptyDriver(ctx)
		if err != nil {
			return nil, err
		}
	}
	return c, c.open(backend, func() error {
		own := c.own
		c.rows = []row{
			{"stream copy", own, own.halyard.copy, own.byHand.copy, false},
			{"event record", own, own.halyard.record, own.byHand.record, false},
			{"event query, not ready", own, own.halyard.queryFor(false), own.byHand.queryFor(false), true},
			{"event query, done", own, own.halyard.queryFor(true), own.byHand.queryFor(true), false},
		}
		if !c.device.Supports(device.CapGraphs).Supported {
			return nil
		}
		return errors.Join(c.addSharedCopy(), c.addReplay(ctx))
	})
}

func (c calls) queryFor(want bool) func() error {
	return func() error {
		done, err := c.query()
		if err == nil && done != want {
			return fmt.Errorf("the query says done=%t", done)
		}
		return err
	}
}

const sharedCopy, graphReplay = "stream copy, shared stream", "graph replay, of one copy"

func (c *comparison) addSharedCopy() error {
	stream, err := c.device.NewStream()
	if err != nil {
		return err
	}
	c.Defer(stream.Close)
	shared, err := c.newLane(stream, true)
	c.rows = append(c.rows, row{sharedCopy, shared, shared.halyard.copy, shared.byHand.copy, false})
	return err
}

func (c *comparison) addReplay(ctx context.Context) error {
	if err := errors.Join(c.stream.BeginCapture(), c.own.halyard.copy()); err != nil {
		return err
	}
	graph, err := c.stream.EndCapture()
	if err != nil {
		return err
	}
	c.Defer(graph.Close)
	byHand, err := c.replayByHand()
	c.rows = append(c.rows, row{graphReplay, c.own, func() error { return c.stream.Replay(ctx, graph) }, byHand, false})
	return err
}

// tables lists the backends whose functions a hand-written call can be made through.
func tables() (names []string) {
	for _, d := range driver.Registered() {
		if gpu.IsBackend(d) {
			names = append(names, d.Name())
		}
	}
	return names
}
