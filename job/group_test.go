package job_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

func TestAllGatherAndBroadcast(t *testing.T) {
	testutil.NoLeaks(t)
	groups := testutil.Groups(t, 4)
	data := [][]byte{[]byte("zero"), nil, bytes.Repeat([]byte{2}, 1<<20), {3}}
	testutil.All(t, 4, func(rank int) error {
		all, err := groups[rank].AllGather(t.Context(), data[rank])
		assert.Equal(t, data, all)
		fromRoot, broadcastErr := groups[rank].Broadcast(t.Context(), data[rank], 3)
		assert.Equal(t, data[3], fromRoot)
		assert.True(t, groups[rank].SameProcess(3-rank))
		return errors.Join(err, broadcastErr)
	})
}

func TestVoteGivesAllTheLowestFailure(t *testing.T) {
	groups := testutil.Groups(t, 4)
	own := &errs.Error{Op: "Alloc", Class: errs.ErrOutOfMemory, Code: 2, Name: "NO_ROOM", Err: io.ErrShortBuffer}
	results := testutil.Each(4, func(rank int) error {
		return groups[rank].Vote(t.Context(), []error{nil, own, nil, errs.ErrBusy}[rank])
	})
	assert.Equal(t, "rank 1: Alloc: short buffer (NO_ROOM, code 2)", testutil.SameError(t, results, errs.ErrOutOfMemory))
	require.ErrorIs(t, results[1], io.ErrShortBuffer, "the rank that failed keeps its own error")
	var blame *errs.RankError
	var cause *errs.Error
	require.ErrorAs(t, results[2], &blame)
	require.ErrorAs(t, results[2], &cause)
	assert.Equal(t, []int{1, 2}, []int{blame.Rank, cause.Code})
}

func TestTheRankWhoseCallDiffersIsNamed(t *testing.T) {
	groups := testutil.Groups(t, 3)
	for odd := range groups {
		for _, err := range testutil.Each(len(groups), func(rank int) error {
			if rank == odd {
				return groups[rank].Vote(t.Context(), nil)
			}
			return groups[rank].Barrier(t.Context())
		}) {
			var blame *errs.RankError
			require.ErrorIs(t, err, errs.ErrInvalidArgument)
			require.ErrorAs(t, err, &blame)
			assert.Equal(t, odd, blame.Rank)
		}
	}
}

func TestRefusedCallsLeaveTheGroupUsable(t *testing.T) {
	testutil.NoLeaks(t)
	groups, ctx := testutil.Groups(t, 3), t.Context()
	broadcast := func(root, size int) func(*job.Group) error {
		return func(g *job.Group) error { _, err := g.Broadcast(ctx, make([]byte, size), root); return err }
	}
	for want, odd := range map[string]func(*job.Group) error{
		"Broadcast from 1 on ranks 0 and 2; Barrier on rank 1":          func(g *job.Group) error { return g.Barrier(ctx) },
		"Broadcast from 1 on ranks 0 and 2; Broadcast from 0 on rank 1": broadcast(0, 1),
		"rank 1: a group of 3 has no rank 9":                            broadcast(9, 1),
		"over the limit of 64 MiB":                                      broadcast(1, job.MaxData+1),
		"rank 1: the descriptor is missing or closed": func(g *job.Group) error {
			gone, err := sys.Dup(os.Stdin)
			sys.CloseFiles(gone)
			_, err = g.Exchange(ctx, "x", job.Parcel{File: gone}, err)
			return err
		},
	} {
		results := testutil.Each(3, func(rank int) error {
			if rank == 1 {
				return odd(groups[rank])
			}
			return broadcast(1, 1)(groups[rank])
		})
		for _, err := range results {
			require.ErrorIs(t, err, errs.ErrInvalidArgument)
			assert.ErrorContains(t, err, want)
		}
		testutil.All(t, 3, func(rank int) error { return groups[rank].Barrier(ctx) })
	}
}

func TestExchangePassesDescriptors(t *testing.T) {
	testutil.NoLeaks(t)
	const size = 13 // where blocking datagram sockets deadlock
	groups := testutil.Groups(t, size)
	testutil.All(t, size, func(rank int) error {
		var mine job.Parcel
		if rank != 5 {
			file, err := sys.NewMemory(4096 * (rank + 1))
			if err != nil {
				return err
			}
			defer sys.CloseFiles(file)
			mine.File = file
		}
		parcels, err := groups[rank].Exchange(t.Context(), "files", mine, nil)
		for peer, parcel := range parcels {
			if peer == 5 {
				assert.Nil(t, parcel.File)
				continue
			}
			bytes, sizeErr := sys.MemorySize(parcel.File)
			assert.Equal(t, 4096*(peer+1), bytes)
			err = errors.Join(err, sizeErr, parcel.File.Close())
		}
		return err
	})
}

func TestARankWithNoRoomForDescriptorsFailsAll(t *testing.T) {
	for _, p := range testutil.StartJob(t, "starved", 3) {
		assert.Contains(t, p.Finish(0), "rank 1: no room for the descriptors")
	}
}

func TestGivingUpFailsThatCallOnAllRanks(t *testing.T) {
	testutil.NoLeaks(t)
	groups := testutil.Groups(t, 3)
	results := testutil.Each(2, func(i int) error {
		return groups[i+1].Barrier([]context.Context{testutil.Soon(t), t.Context()}[i])
	})
	results = append(results, groups[0].Barrier(t.Context())) // it comes late, to the same result
	assert.Regexp(t, `rank 1: gave up waiting for ranks? 0.*deadline exceeded`, testutil.SameError(t, results, errs.ErrAborted))
	require.ErrorIs(t, results[0], context.DeadlineExceeded)
	testutil.All(t, 3, func(rank int) error { return groups[rank].Barrier(t.Context()) })
}

func TestCancellingAtAnyMomentKeepsOneResult(t *testing.T) {
	testutil.NoLeaks(t)
	const size, rounds = 3, 500
	groups := testutil.Groups(t, size)
	var outcomes [size][rounds]string
	testutil.All(t, size, func(rank int) error {
		random := mathrand.New(mathrand.NewPCG(1, uint64(rank)))
		for round := range rounds {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(1<<random.IntN(26))))
			parcels, err := groups[rank].Exchange(ctx, fmt.Sprint(round), job.Parcel{File: os.Stdin}, nil)
			cancel()
			for _, parcel := range parcels {
				sys.CloseFiles(parcel.File)
			}
			outcomes[rank][round] = fmt.Sprint(err)
			if err != nil && !errors.Is(err, errs.ErrAborted) {
				return err
			}
		}
		return nil
	})
	assert.Equal(t, outcomes[0], outcomes[1])
	assert.Equal(t, outcomes[0], outcomes[2])
}

func TestSplit(t *testing.T) {
	testutil.NoLeaks(t)
	groups := testutil.Groups(t, 6)
	colors := []int{job.NoColor, 7, 3, 7, 3, 7}
	keys := []int{0, 5, 0, 5, 0, -1}
	members := map[int]string{7: "[[5] [1] [3]]", 3: "[[2] [4]]"}
	testutil.All(t, 6, func(rank int) error {
		sub, err := groups[rank].Split(t.Context(), colors[rank], keys[rank])
		if err := errors.Join(err, groups[rank].Close()); err != nil || rank == 0 {
			assert.Nil(t, sub)
			return err
		}
		all, err := sub.AllGather(t.Context(), []byte{byte(rank)})
		assert.Equal(t, members[colors[rank]], fmt.Sprint(all))
		return errors.Join(err, sub.Close())
	})
}

func TestLeavingIsNamedAndClosingEndsACall(t *testing.T) {
	testutil.NoLeaks(t)
	for leaver := range 2 {
		groups := testutil.Groups(t, 4)
		results := testutil.Each(4, func(rank int) error {
			if rank == 3 {
				time.Sleep(20 * time.Millisecond)
				return groups[leaver].Close()
			}
			return groups[rank].Barrier(t.Context())
		})
		require.ErrorIs(t, results[leaver], errs.ErrClosed)
		results = []error{results[1-leaver], results[2], groups[3].Barrier(t.Context())}
		assert.Contains(t, testutil.SameError(t, results, errs.ErrPeerLost), fmt.Sprintf("rank %d: has left", leaver))
	}
}

func TestADeadRankIsNamed(t *testing.T) {
	for _, victim := range []int{0, 2} {
		ranks := testutil.StartJob(t, "barriers", 4)
		for _, p := range ranks {
			require.Equal(t, "ready", p.Line())
		}
		ranks[victim].Signal(syscall.SIGKILL)
		for rank, p := range ranks {
			if rank != victim {
				assert.Contains(t, p.Finish(1), fmt.Sprintf("rank %d: died", victim))
			}
		}
	}
}

func TestAWatchOutlivesRankZeroAndItsGroup(t *testing.T) {
	name := rand.Text()
	others := []*testutil.Process{testutil.Start(t, "idle", testutil.Place(name, 0, 3)), testutil.Start(t, "idle", testutil.Place(name, 1, 3))}
	t.Setenv("HALYARD_JOB", name)
	t.Setenv("HALYARD_RANK", "2")
	t.Setenv("HALYARD_SIZE", "3")
	g := testutil.Made(job.Join(t.Context(), job.Options{}))(t)
	assert.False(t, g.SameProcess(0))
	for _, p := range others {
		require.Equal(t, "ready", p.Line())
	}
	watch := testutil.Made(g.Watch())(t)
	require.NoError(t, g.Close())
	for rank, p := range others {
		require.NoError(t, watch.Lost(rank))
		p.Signal(syscall.SIGKILL)
		require.Eventually(t, func() bool { return errors.Is(watch.Lost(rank), errs.ErrPeerLost) }, time.Minute, time.Millisecond)
	}
	require.ErrorIs(t, watch.Lost(3), errs.ErrInvalidArgument)
}

func TestASuspendedRankZeroDoesNotHoldUpACancel(t *testing.T) {
	name := rand.Text()
	leader := testutil.Start(t, "idle", testutil.Place(name, 0, 2))
	t.Setenv("HALYARD_JOB", name)
	t.Setenv("HALYARD_RANK", "1")
	t.Setenv("HALYARD_SIZE", "2")
	g := testutil.Made(job.Join(t.Context(), job.Options{}))(t)
	leader.Line()
	leader.Signal(syscall.SIGSTOP)
	_, err := g.AllGather(testutil.Soon(t), make([]byte, 4<<20)) // more than the socket holds
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "rank 0: does not answer")
}

func TestCancellingASplitAtAnyMomentHoldsUpNoRank(t *testing.T) {
	testutil.NoLeaks(t)
	groups := testutil.Groups(t, 3)
	for round := range 300 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(round)*10*time.Microsecond)
		results := testutil.Each(3, func(rank int) error {
			sub, err := groups[rank].Split(map[bool]context.Context{true: ctx, false: t.Context()}[rank == round%3], 0, 0)
			if err == nil {
				assert.NoError(t, sub.Close())
			}
			return err
		})
		cancel()
		if errors.Join(results...) != nil {
			testutil.SameError(t, results, errs.ErrAborted)
		}
	}
}

func TestASubGroupNamesALostRankByItsNumberInTheJob(t *testing.T) {
	groups, subs := testutil.Groups(t, 3), make([]*job.Group, 3)
	testutil.All(t, 3, func(rank int) (err error) {
		subs[rank], err = groups[rank].Split(t.Context(), min(rank, 1), 0)
		testutil.Closing(t, subs[rank])
		return err
	})
	require.NoError(t, subs[2].Close())
	host := testutil.Must(os.Hostname())(t)
	assert.EqualError(t, subs[1].Barrier(t.Context()), fmt.Sprintf("Barrier: rank 1: has left the group (it is rank 2 of the job; host %s, process %d)", host, os.Getpid()))
}
