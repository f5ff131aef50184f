package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

var onHost = [2]string{"host", "host"}

func transferConfig(transfer *Transfer, transport string) Config {
	return Config{Transfer: transfer, Transport: p2p.Transport(transport), Pieces: 5, Sizes: Sizes{Min: 50_001, Max: 50_001, Step: 1}, Iterations: 3, Checks: 1}
}

// runPair returns what two ranks print, and their errors.
func runPair(t *testing.T, backends [2]string, config Config) (string, []error) {
	t.Helper()
	var output strings.Builder
	groups := testutil.Groups(t, TransferRanks)
	failures := testutil.Each(TransferRanks, func(r int) error {
		dev, err := device.Open(backends[r], 0, device.Options{})
		if err != nil {
			return err
		}
		rank := &halyard.Rank{Job: groups[r], Device: dev}
		return errors.Join(Run(t.Context(), rank, config, Table(&output)), rank.Close())
	})
	return output.String(), failures
}

// altered returns the transfer with each rank's iterations replaced.
func altered(transfer Transfer, replace func(e *endpoint, repeat repeater) repeater) *Transfer {
	prepare := transfer.prepare
	transfer.prepare = func(e *endpoint, op p2p.Op, layout *workload.Scatter) (repeater, error) {
		repeat, err := prepare(e, op, layout)
		return replace(e, repeat), err
	}
	return &transfer
}

func TestATransferThatMovesNothingIsAllWrong(t *testing.T) {
	idle := func(*endpoint, repeater) repeater { return func(context.Context, int) error { return nil } }
	for _, transfer := range transfers {
		config := transferConfig(altered(*transfer, idle), "")
		output, failures := runPair(t, onHost, config)
		for _, err := range failures {
			require.ErrorIs(t, err, ErrWrongData, transfer)
		}
		assert.Contains(t, output, fmt.Sprint(": ", len(transfer.flows)*config.pieces()*config.Sizes.Max, " FAILED"))
	}
}

func TestEveryIterationIsATransfer(t *testing.T) {
	for _, transfer := range transfers {
		for _, iterations := range []int{1, maxInFlight, 2*maxInFlight + 1} {
			var peer *p2p.Peer
			var counters rma.Counters
			config := transferConfig(altered(*transfer, func(e *endpoint, repeat repeater) repeater {
				if e.rank == 0 {
					peer = e.peer
				}
				if e.rank == 0 || e.segment == nil {
					return repeat
				}
				return func(ctx context.Context, iterations int) (err error) {
					err = repeat(ctx, iterations)
					if err == nil {
						counters, err = e.segment.Counters(0)
					}
					return err
				}
			}), "tcp")
			config.Iterations, config.Warmups = iterations, 2
			_, failures := runPair(t, onHost, config)
			require.NoError(t, errors.Join(failures...))
			runs := config.Warmups + iterations + config.Checks
			if transfer.inSegment {
				assert.EqualValues(t, runs, counters.Completed)
				continue
			}
			totals := peer.Stats()
			flows := len(transfer.flows)
			if transfer.op != p2p.Send {
				flows = 1 // the other rank's writes are in its own totals
			}
			assert.EqualValues(t, runs*flows*config.pieces()*config.Sizes.Max, totals.BytesIn+totals.BytesOut, transfer)
		}
	}
}

func TestARankThatFailsEndsTheOther(t *testing.T) {
	broken := errors.New("broken")
	for _, transfer := range transfers {
		for failing := range TransferRanks {
			_, failures := runPair(t, onHost, transferConfig(altered(*transfer, func(e *endpoint, repeat repeater) repeater {
				if e.rank == failing {
					return func(context.Context, int) error { return broken }
				}
				return repeat
			}), ""))
			require.ErrorIs(t, failures[failing], broken)
			require.Error(t, failures[1-failing])
		}
	}
}
