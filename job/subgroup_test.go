package job_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	_ "github.com/halyard/halyard/ccl/host"
	_ "github.com/halyard/halyard/ccl/hybrid"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

// useSubgroup forms a group, and checks who is in it.
func useSubgroup(ctx context.Context, g *job.Group, name string, ranks []int) error {
	sub, err := g.Subgroup(ctx, name, ranks)
	if err != nil {
		return err
	}
	all, err := sub.AllGather(context.WithoutCancel(ctx), []byte(name+strconv.Itoa(g.Rank())))
	for i := range all {
		if string(all[i]) != name+strconv.Itoa(ranks[i]) {
			err = fmt.Errorf("a wrong group: %s, not %v", all, ranks)
		}
	}
	return errors.Join(err, sub.Close())
}

func inBothLayouts(t *testing.T, size int, run func(t *testing.T, groups []*job.Group)) {
	for _, apart := range []bool{false, true} {
		t.Run(fmt.Sprint("apart=", apart), func(t *testing.T) {
			testutil.NoLeaks(t)
			run(t, testutil.JoinAll(t, job.Options{Size: size, Apart: apart}))
		})
	}
}

func requireBlames(t *testing.T, results []error, rank int, class error, text string) {
	t.Helper()
	for _, err := range results {
		testutil.Refused(t, err, class, text)
		blame, ok := errors.AsType[*errs.RankError](err)
		require.True(t, ok, err)
		require.Equal(t, rank, blame.Rank, err)
	}
}

func TestSubgroupsFormAtOnceAndUnderOneNameAgain(t *testing.T) {
	inBothLayouts(t, 5, func(t *testing.T, groups []*job.Group) {
		calls := []struct {
			name  string
			ranks []int
		}{{"a", []int{3, 1}}, {"a", []int{2, 4}}, {"b", []int{3, 1}}, {"b", []int{1, 3}}, {"", []int{4, 3, 2, 1}}, {"one", []int{2}}}
		testutil.All(t, 5*(len(calls)+1), func(i int) (err error) {
			g := groups[i%5]
			for round := 0; round < 5 && err == nil; round++ {
				if i/5 == len(calls) {
					err = g.Barrier(t.Context())
				} else if call := calls[i/5]; slices.Contains(call.ranks, g.Rank()) {
					err = useSubgroup(t.Context(), g, call.name, call.ranks)
				}
			}
			return err
		})
	})
}

func TestASubgroupOutlivesItsParentAndCanShrink(t *testing.T) {
	inBothLayouts(t, 4, func(t *testing.T, groups []*job.Group) {
		require.NoError(t, groups[0].Close())
		ranks, subs := []int{3, 1, 2}, make([]*job.Group, 3)
		testutil.All(t, 3, func(i int) (err error) {
			subs[i], err = groups[ranks[i]].Subgroup(t.Context(), "rest", ranks)
			return errors.Join(err, groups[ranks[i]].Close())
		})
		testutil.All(t, 3, func(i int) error { return useSubgroup(t.Context(), subs[i], "nested", []int{2, 0, 1}) })
		require.NoError(t, subs[0].Close())
		testutil.All(t, 2, func(i int) error {
			next, err := subs[i+1].Shrink(t.Context(), nil)
			if err != nil {
				return err
			}
			return errors.Join(next.Barrier(t.Context()), next.Close(), subs[i+1].Close())
		})
	})
}

func TestSubgroupRefusesBadLists(t *testing.T) {
	g := testutil.Groups(t, 3)[1]
	for text, ranks := range map[string][]int{"rank 2 is listed twice": {2, 1, 2}, "no rank 3": {1, 3}, "no rank -1": {-1, 1}, "lacks the caller": {0, 2}, "only members": nil} {
		testutil.Refused(t, testutil.Failure(g.Subgroup(t.Context(), "bad", ranks)), errs.ErrInvalidArgument, text)
	}
}

func TestSubgroupNamesTheMemberThatHasNotCome(t *testing.T) {
	inBothLayouts(t, 4, func(t *testing.T, groups []*job.Group) {
		ranks := []int{3, 1, 2}
		attempt := func(lists map[int][]int, callers ...int) []error {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			return testutil.Each(len(callers), func(i int) error { return useSubgroup(ctx, groups[callers[i]], "x", lists[callers[i]]) })
		}
		results := attempt(map[int][]int{1: ranks, 2: ranks}, 1, 2)
		requireBlames(t, results, 3, errs.ErrAborted, `has not come to Subgroup "x"`)
		require.ErrorIs(t, results[0], context.DeadlineExceeded)

		results = attempt(map[int][]int{3: {3, 1}, 1: {1, 3}}, 3, 1)
		requireBlames(t, results[:1], 1, errs.ErrAborted, "with the same list")
		requireBlames(t, results[1:], 3, errs.ErrAborted, "with the same list")

		// One member's context ends the wait of both. The first that finds the other there decides.
		patient := make(chan error, 1)
		go func() { patient <- useSubgroup(t.Context(), groups[3], "x", ranks) }()
		for len(patient) == 0 {
			attempt(map[int][]int{2: ranks}, 2)
		}
		requireBlames(t, []error{<-patient}, 1, errs.ErrAborted, "rank 2 gave up waiting for rank 1")

		testutil.All(t, 3, func(i int) error { return useSubgroup(t.Context(), groups[ranks[i]], "x", ranks) })
	})
}

func TestMembersThatGiveUpAndRetryEndInOneGroup(t *testing.T) {
	inBothLayouts(t, 3, func(t *testing.T, groups []*job.Group) {
		for range 5 {
			testutil.All(t, 3, func(rank int) error {
				for limit := time.Duration(rank*rank+1) * 50 * time.Microsecond; ; limit += limit / 2 {
					ctx, cancel := context.WithTimeout(t.Context(), limit)
					err := useSubgroup(ctx, groups[rank], "again", []int{1, 2, 0})
					cancel()
					if !errors.Is(err, errs.ErrAborted) || limit > time.Minute {
						return err
					}
				}
			})
		}
	})
}

func TestClosingTheParentEndsASubgroupCall(t *testing.T) {
	inBothLayouts(t, 4, func(t *testing.T, groups []*job.Group) {
		ranks, results := []int{2, 1, 3}, make(chan error, 2)
		for range 2 {
			go func() { results <- useSubgroup(t.Context(), groups[2], "x", ranks) }()
		}
		testutil.Refused(t, <-results, errs.ErrBusy, `in Subgroup "x"`)
		require.NoError(t, groups[2].Close())
		require.ErrorIs(t, <-results, errs.ErrClosed)
		requireBlames(t, []error{useSubgroup(t.Context(), groups[1], "x", ranks)}, 2, errs.ErrPeerLost, "has left")
	})
}

// formAsTold forms a group of ranks 3, 1 and 2 on each SIGUSR1, and stays after a failure.
func formAsTold(ctx context.Context, g *job.Group) error {
	told := make(chan os.Signal, 1)
	signal.Notify(told, syscall.SIGUSR1)
	fmt.Println("ready")
	for range told {
		fmt.Println(useSubgroup(ctx, g, "told", []int{3, 1, 2}))
	}
	return nil
}

func TestSubgroupNeedsNoOtherRankAndNamesADeadMember(t *testing.T) {
	for name, env := range layouts {
		for _, victim := range []int{3, 2} {
			t.Run(fmt.Sprint(name, victim), func(t *testing.T) {
				t.Parallel()
				ranks := testutil.StartJob(t, "members", 5, append(env, "HALYARD_SILENCE=1h")...)
				for _, p := range ranks {
					require.Equal(t, "ready", p.Line())
				}
				ranks[0].Signal(syscall.SIGSTOP) // all news passes through it
				ranks[4].Signal(syscall.SIGKILL)
				for _, p := range ranks[1:4] {
					p.Signal(syscall.SIGUSR1)
				}
				for _, p := range ranks[1:4] {
					require.Equal(t, "<nil>", p.Line())
				}
				survivors := []*testutil.Process{ranks[1], ranks[5-victim]}
				for _, p := range survivors {
					p.Signal(syscall.SIGUSR1)
				}
				ranks[victim].Signal(syscall.SIGKILL)
				for _, p := range survivors {
					assert.Regexp(t, fmt.Sprintf(`rank %d: died.*process %d\)`, victim, ranks[victim].Process.Pid), p.Line())
				}
			})
		}
	}
}

func TestASurveyShowsACommunicatorOfASubgroup(t *testing.T) {
	inBothLayouts(t, 3, func(t *testing.T, groups []*job.Group) {
		dev, ranks := testutil.Open(t, host.Driver(), 0), []int{2, 1}
		subs, comms := make([]*job.Group, 2), make([]*ccl.Comm, 2)
		testutil.All(t, 2, func(i int) (err error) {
			subs[i], err = groups[ranks[i]].Subgroup(t.Context(), "pair", ranks)
			if err == nil {
				comms[i], err = ccl.New(t.Context(), subs[i], dev, ccl.Options{})
			}
			return err
		})
		surveys := testutil.Must(health.SurveyAll(t.Context(), groups[0].Name(), []string{recorder.CallsHandler}, nil))(t)
		require.Len(t, surveys, 1)
		for _, rank := range ranks {
			assert.True(t, slices.ContainsFunc(surveys[0].Ranks[rank].Answers, func(a health.Answer) bool { return slices.Equal(a.IDs, ranks) }), "rank %d", rank)
		}
		testutil.All(t, 2, func(i int) error { return errors.Join(comms[i].Close(), subs[i].Close()) })
	})
}
