package rma_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/rma"
)

// inSegment runs a rank of the job in the environment, on the path that VIA names:
// "flat", "tcp", or p2p on shared memory that is "mapped" or a Go "slice".
func inSegment(ctx context.Context, size int, run func(*rma.Segment) error) error {
	via, options := os.Getenv("VIA"), rma.Options{}
	if via == "tcp" {
		options.Transport = "tcp"
	}
	group, joinErr := job.Join(ctx, job.Options{Apart: via == "tcp" || via == "mapped"})
	dev, openErr := device.Open("host", 0, device.Options{})
	if err := errors.Join(joinErr, openErr); err != nil {
		return err
	}
	var s *rma.Segment
	var err error
	if via == "slice" {
		s, err = rma.Register(ctx, group, dev, device.SpanOf(make([]uint64, size/8)), options)
	} else {
		s, err = rma.Alloc(ctx, group, dev, size, options)
	}
	if err != nil {
		return err
	}
	err = run(s)
	switch closeErr := errors.Join(s.Close(), dev.Close(), group.Close()); {
	case closeErr == nil:
		return err
	case strings.Contains(closeErr.Error(), midCopy):
		return errors.Join(err, closeErr)
	default:
		return fmt.Errorf("cannot close: %w", closeErr)
	}
}

// midCopy is why Close must refuse if a rank was suspended at that moment.
const midCopy = "has a copy in flight"

// A round's words are all its number. Lengths cross a cache line, a page, and the size
// from which data takes another lane than signals do.
const (
	slotWords = 20_000
	slots     = 4
)

func wordsIn(round uint64) int {
	switch {
	case round%1009 == 0:
		return slotWords
	case round%31 == 0:
		return 600
	default:
		return 1 + int(round%17)
	}
}

// playRounds has rank 0 send ROUNDS rounds, with several in flight, and rank 1 check each
// as soon as it is signalled and give its slot back.
func playRounds(ctx context.Context) error {
	rounds, err := strconv.ParseUint(os.Getenv("ROUNDS"), 10, 64)
	if err != nil {
		return err
	}
	return inSegment(ctx, 8*slots*slotWords, func(s *rma.Segment) error {
		words, err := device.UnsafeSlice[uint64](s.Local())
		play := []func(context.Context, *rma.Segment, uint64, []uint64) error{sendRound, checkRound}[s.Rank()]
		round := uint64(0)
		for ; round < rounds && err == nil; round++ {
			err = play(ctx, s, round+1, words[(round+1)%slots*slotWords:][:wordsIn(round+1)])
		}
		fmt.Println(round, "rounds")
		return cmp.Or(err, s.Drain(ctx))
	})
}

func sendRound(ctx context.Context, s *rma.Segment, round uint64, words []uint64) error {
	if err := s.WaitValue(ctx, 1, 0, max(round, slots)-slots, nil); err != nil {
		return err
	}
	for i := range words {
		words[i] = round
	}
	at := int(8 * (round % slots) * slotWords)
	piece := rma.Piece{LocalOffset: at, RemoteOffset: at, Len: 8 * len(words)}
	if round%5 == 0 {
		return cmp.Or(s.Put(ctx, 1, piece, nil), s.PutSignal(ctx, 1, rma.Piece{}, once, nil))
	}
	return s.PutSignal(ctx, 1, piece, once, nil)
}

func checkRound(ctx context.Context, s *rma.Segment, round uint64, words []uint64) error {
	if err := s.WaitValue(ctx, 0, 0, round, nil); err != nil {
		return err
	}
	for i, word := range slices.Backward(words) {
		if word != round {
			return fmt.Errorf("word %d is of round %d after signal %d", i, word, round)
		}
	}
	return s.PutSignal(ctx, 0, rma.Piece{}, once, nil)
}

func requireRounds(t *testing.T, rounds map[string]int) {
	for via, count := range rounds {
		t.Run(via, func(t *testing.T) {
			for _, p := range testutil.StartJob(t, "rounds", 2, "VIA="+via, fmt.Sprint("ROUNDS=", count)) {
				assert.Equal(t, fmt.Sprint(count, " rounds"), p.Finish(0))
			}
		})
	}
}

func TestASignalNeverComesBeforeItsData(t *testing.T) {
	requireRounds(t, map[string]int{"flat": 50_000, "mapped": 5000, "slice": 3000, "tcp": 3000})
}

// passTokens has each rank send to the next and wait for the one before, until that
// fails. Odd ranks do so on a stream.
func passTokens(ctx context.Context) error {
	const size = 1 << 20
	return inSegment(ctx, 2*size, func(s *rma.Segment) (err error) {
		var stream *device.Stream
		if s.Rank()%2 == 1 {
			stream, err = s.Local().Device().NewStream()
		}
		for round := uint64(1); err == nil; round++ {
			err = cmp.Or(
				s.PutSignal(ctx, (s.Rank()+1)%s.Size(), rma.Piece{RemoteOffset: size, Len: size}, once, stream),
				s.WaitValue(ctx, (s.Rank()+s.Size()-1)%s.Size(), 0, round, stream),
				complete(ctx, s, stream))
			if round == 1 {
				fmt.Println("running")
			}
		}
		if stream != nil {
			err = errors.Join(err, stream.Close())
		}
		return err
	})
}

const (
	silence = "HALYARD_SILENCE=3s"
	died    = "rank %d: died"
	silent  = "rank %d: has been silent for 3s"
)

func awaitTokens(t *testing.T, ranks []*testutil.Process) {
	for _, p := range ranks {
		require.Equal(t, "running", p.Line())
	}
}

func requireNamed(t *testing.T, ranks []*testutil.Process, victim int, signal syscall.Signal) {
	awaitTokens(t, ranks)
	ranks[victim].Signal(signal)
	want := fmt.Sprintf(map[syscall.Signal]string{syscall.SIGKILL: died, syscall.SIGSTOP: silent}[signal], victim)
	for rank, p := range ranks {
		if rank == victim {
			continue
		}
		output := p.Finish(1)
		assert.Contains(t, output, want, "rank %d", rank)
		if signal != syscall.SIGSTOP || !strings.Contains(output, fmt.Sprint("rank ", victim, " ", midCopy)) {
			assert.NotContains(t, output, midCopy, "rank %d", rank)
		}
	}
}

func TestALostRankIsNamed(t *testing.T) {
	for _, via := range []string{"flat", "mapped", "slice", "tcp"} {
		for _, victim := range []int{0, 3} {
			t.Run(fmt.Sprint("killed ", via, victim), func(t *testing.T) {
				requireNamed(t, testutil.StartJob(t, "ring", 4, "VIA="+via), victim, syscall.SIGKILL)
			})
		}
	}
	t.Run("suspended", func(t *testing.T) {
		requireNamed(t, testutil.StartJob(t, "ring", 4, "VIA=tcp", silence), 2, syscall.SIGSTOP)
	})
}
