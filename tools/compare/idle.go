package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

// idleCommand is one of two ranks, of which rank 0 is kept waiting for idleTime.
const (
	idleCommand = "idle"
	idleTime    = 10 * time.Second
)

func idleSection(o options) (section, error) {
	self, err := os.Executable()
	s := section{rounds: 1, untimed: true, table: idleTable}
	for _, call := range []string{"Barrier", "WaitValue"} {
		for _, transport := range []string{"shm", "tcp"} {
			waiter := o.underHalyardRun(ranks, "Halyard", false, func(workload) []string { return []string{self, idleCommand, call, transport} })
			s.rows = append(s.rows, &row{name: "idle/" + call + "/" + transport, contenders: timed(waiter), results: make([][]float64, 1)})
		}
	}
	return s, err
}

func idleTable(rows []*row) string {
	lines := [][]string{{"Row", "Share of a core"}}
	for _, r := range rows {
		lines = append(lines, []string{r.name, fmt.Sprintf("%.2f%%", 100*median(r.results[0])/float64(idleTime.Microseconds()))})
	}
	return fmt.Sprintf("The CPU time of a process whose call waits for %v.\n\n%s", idleTime, markdown(lines))
}

func newIdleCommand() *cobra.Command {
	return &cobra.Command{
		Use: idleCommand + " Barrier|WaitValue TRANSPORT", Hidden: true, Args: cobra.ExactArgs(2),
		RunE: func(command *cobra.Command, args []string) error {
			rank, err := halyard.Init(command.Context(), halyard.Options{Backend: host.Name, Transport: p2p.Transport(args[1])})
			if err != nil {
				return err
			}
			used, err := runIdle(command.Context(), rank, args[0], args[1])
			if err == nil && rank.Job.Rank() == 0 {
				err = printTime(command, float64(used.Microseconds()))
			}
			return errors.Join(err, rank.Close())
		},
	}
}

// runIdle returns the CPU time of this process over a call for which rank 1 is late.
func runIdle(ctx context.Context, rank *halyard.Rank, call, transport string) (used time.Duration, err error) {
	meet := func() error { return rank.Comm.Barrier(ctx, nil) }
	if call == "WaitValue" {
		segment, allocErr := rma.Alloc(ctx, rank.Job, rank.Device, 0, rma.Options{Transport: p2p.Transport(transport)})
		if allocErr != nil {
			return 0, allocErr
		}
		defer func() { err = errors.Join(err, segment.Drain(ctx), segment.Close()) }()
		meet = func() error {
			if segment.Rank() == 0 {
				return segment.WaitValue(ctx, 1, 0, 1, nil)
			}
			return segment.PutSignal(ctx, 0, rma.Piece{}, rma.Signal{Add: 1}, nil)
		}
	}
	if rank.Job.Rank() == 1 {
		time.Sleep(idleTime)
	}
	before := clock(unix.CLOCK_PROCESS_CPUTIME_ID)
	err = meet()
	return clock(unix.CLOCK_PROCESS_CPUTIME_ID) - before, err
}

func clock(id int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now) // every kernel has these clocks
	return time.Duration(now.Nano())
}
