package hybrid_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

func TestDifferentCallsThatMeetAreAnError(t *testing.T) {
	for want, call := range map[string]func(context.Context, *ccl.Comm) error{
		"by sum on rank 0; AllReduce of 4 int64 by prod on rank 1": func(ctx context.Context, c *ccl.Comm) error {
			return ccl.AllReduce(ctx, c, make([]int, 4), make([]int, 4), ccl.Op(c.Rank()))
		},
		"rank 1: expects 8 uint8 from rank 0, which sends 16 uint8": func(ctx context.Context, c *ccl.Comm) error {
			// The barrier gives the result, since the send may be done before the refusal.
			if c.Rank() == 1 {
				_ = c.Recv(ctx, device.SpanOf(make([]byte, 8)), ccl.Uint8, 0, nil)
			} else {
				_ = c.Send(ctx, device.SpanOf(make([]byte, 16)), ccl.Uint8, 1, nil)
			}
			return c.Barrier(ctx, nil)
		},
	} {
		t.Run(want, func(t *testing.T) {
			comms := newComms(t, "ab")
			results := testutil.Each(2, func(rank int) error { return call(t.Context(), comms[rank]) })
			assert.Contains(t, testutil.SameError(t, results, errs.ErrInvalidArgument), want)
		})
	}
}

// The race detector sees any touch of the slices after the calls have returned.
func TestACancelledCallLeavesItsSlicesAlone(t *testing.T) {
	comms := newComms(t, "abab")
	results := testutil.Each(len(comms), func(rank int) (err error) {
		ctx, data := t.Context(), make([]byte, 9<<20)
		if rank == 1 {
			ctx = testutil.Soon(t)
		}
		for err == nil {
			err = ccl.AllReduce(ctx, comms[rank], data, data, ccl.Sum)
		}
		clear(data)
		if comms[rank].Err() == nil {
			comms[rank].Abort(fmt.Errorf("gave up between calls: %w", err))
			return comms[rank].Err()
		}
		return err
	})
	assert.Contains(t, testutil.SameError(t, results, errs.ErrAborted), "rank 1: gave up")
}

func TestABufferMayBeClosedBehindAQueuedCall(t *testing.T) {
	comms := newComms(t, "aab")
	testutil.All(t, len(comms), func(rank int) error {
		dev := comms[rank].Device()
		stream, input, sum := testutil.Made(dev.NewStream())(t), testutil.Made(dev.Alloc(device.DeviceMemory, 1))(t), []byte{0}
		assert.NoError(t, stream.Fill(input.Span(), 2))
		assert.NoError(t, comms[rank].AllReduce(t.Context(), input.Span(), device.SpanOf(sum), ccl.Uint8, ccl.Sum, stream))
		assert.NoError(t, input.Close())
		err := stream.Wait(t.Context())
		assert.EqualValues(t, 6, sum[0])
		return err
	})
}

func TestATransportMustBeKnown(t *testing.T) {
	_, err := halyard.Init(t.Context(), halyard.Options{Backend: "host", Transport: "udp"})
	require.ErrorIs(t, err, errs.ErrInvalidArgument)
	assert.ErrorContains(t, err, `"udp" is none of`)
}

// starve has rank 0 start with only as many descriptors to spare as SPARE says.
func starve(ctx context.Context) error {
	open, err := os.ReadDir("/proc/self/fd")
	if spare, _ := strconv.Atoi(os.Getenv("SPARE")); err == nil && os.Getenv("HALYARD_RANK") == "0" {
		limit := uint64(len(open) + spare)
		err = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit})
	}
	if err != nil {
		return err
	}
	rank, err := halyard.Init(ctx, halyard.Options{Backend: "host", Transport: "tcp", Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		err = ccl.AllToAll(ctx, rank.Comm, make([]int, 3), make([]int, 3))
	}
	return err
}

func TestARankThatRunsOutOfDescriptorsBlamesNoOther(t *testing.T) {
	var starved []*testutil.Process
	for spare := 6; spare < 14; spare++ {
		starved = append(starved, testutil.StartJob(t, "starve", 3, fmt.Sprint("SPARE=", spare))[0])
	}
	for _, p := range starved {
		output := p.Finish(1)
		assert.Regexp(t, "rank 0: .*too many open files", output)
		assert.NotRegexp(t, "rank [12]:", output)
	}
}

const (
	silence = "HALYARD_SILENCE=3s"
	died    = "rank %d: died"
	silent  = "rank %d: has been silent for 3s"
)

func awaitLoops(t *testing.T, ranks []*testutil.Process) {
	for _, p := range ranks {
		require.Equal(t, "hybrid", p.Line())
	}
}

// loopOnOneMachine is loop among islands of one rank, which map each other's inboxes.
func loopOnOneMachine(ctx context.Context) error {
	group, err := job.Join(ctx, job.Options{})
	if err != nil {
		return err
	}
	dev, err := device.Open("host", 0, device.Options{})
	if err != nil {
		return err
	}
	comm, err := ccl.New(ctx, group, dev, ccl.Options{Driver: vendor{host.Driver(), rune('a' + group.Rank())}})
	if err != nil {
		return err
	}
	data := make([]float32, 1<<20)
	for round := 0; err == nil; round++ {
		err = ccl.AllReduce(ctx, comm, data, data, ccl.Sum)
		if round == 0 {
			fmt.Println(comm.Library())
		}
	}
	if closeErr := errors.Join(comm.Close(), dev.Close()); closeErr != nil {
		return fmt.Errorf("cannot close: %w", closeErr)
	}
	return err
}

func TestASuspendedRankThatMapsTheInboxesHoldsUpNoClose(t *testing.T) {
	ranks := testutil.StartJob(t, "loop on one machine", 3, silence)
	awaitLoops(t, ranks)
	ranks[1].Signal(syscall.SIGSTOP)
	for _, rank := range []int{0, 2} {
		assert.Contains(t, ranks[rank].Finish(1), fmt.Sprintf(silent, 1))
	}
}

func TestALostRankIsNamed(t *testing.T) {
	for signal, want := range map[syscall.Signal]string{syscall.SIGKILL: died, syscall.SIGSTOP: silent} {
		for _, victim := range []int{0, 2} {
			t.Run(fmt.Sprint(signal, victim), func(t *testing.T) {
				ranks := testutil.StartJob(t, "loop over tcp", 4, silence)
				awaitLoops(t, ranks)
				ranks[victim].Signal(signal)
				for rank, p := range ranks {
					if rank != victim {
						assert.Contains(t, p.Finish(1), fmt.Sprintf(want, victim))
					}
				}
			})
		}
	}
}

// A long part has a socket of its own, on which a rank that expects a short one does not listen.
func TestPartsOfVeryDifferentLengthsAreAnError(t *testing.T) {
	for _, lengths := range [][2]int{{40 * kib, 10}, {10, 40 * kib}} {
		comms := newComms(t, "aa tcp")
		results := testutil.Each(2, func(rank int) error {
			sent, received := make([]ccl.Part, 2), make([]ccl.Part, 2)
			[][]ccl.Part{sent, received}[rank][1-rank].Count = lengths[rank]
			_ = ccl.AllToAllV(patient(t), comms[rank], make([]byte, 40*kib), sent, make([]byte, 40*kib), received)
			return comms[rank].Barrier(patient(t), nil) // the sender may be done before the refusal
		})
		assert.Contains(t, testutil.SameError(t, results, errs.ErrInvalidArgument), fmt.Sprintf("rank 1: expects %d bytes from rank 0, which sent %d", lengths[1], lengths[0]))
	}
}
