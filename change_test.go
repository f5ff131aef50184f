package halyard_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
)

// initRanks makes a job of goroutine ranks for the length of the test.
func initRanks(t *testing.T, options halyard.Options) []*halyard.Rank {
	ranks := make([]*halyard.Rank, options.Size)
	testutil.All(t, len(ranks), func(i int) (err error) {
		own := options
		own.Rank = i
		ranks[i], err = halyard.Init(t.Context(), own)
		return err
	})
	for _, rank := range ranks {
		testutil.Closing(t, rank)
	}
	return ranks
}

// requireWhole requires that the ranks are a job, in that order, whose communicator works.
func requireWhole(t *testing.T, epoch int, ranks []*halyard.Rank) {
	t.Helper()
	testutil.All(t, len(ranks), func(i int) error {
		g, total := ranks[i].Job, []int{i + 1}
		assert.Equal(t, []int{i, i, len(ranks), epoch}, []int{g.Rank(), g.LocalRank(), g.Size(), g.Epoch()})
		if err := ccl.AllReduce(t.Context(), ranks[i].Comm, total, total, ccl.Sum); err != nil {
			return err
		}
		assert.Equal(t, len(ranks)*(len(ranks)+1)/2, total[0])
		return g.Barrier(t.Context())
	})
}

// shrink closes some ranks, and returns the others once they have shrunk.
func shrink(t *testing.T, ranks []*halyard.Rank, leaving ...int) (left []*halyard.Rank) {
	for i, rank := range ranks {
		if slices.Contains(leaving, i) {
			require.NoError(t, rank.Close())
		} else {
			left = append(left, rank)
		}
	}
	testutil.All(t, len(left), func(i int) error { return left[i].Shrink(t.Context()) })
	return left
}

// grow adds a newcomer for each of the options, and returns all ranks in their order.
func grow(t *testing.T, members []*halyard.Rank, newcomers ...halyard.Options) []*halyard.Rank {
	all := slices.Concat(members, make([]*halyard.Rank, len(newcomers)))
	testutil.All(t, len(all), func(i int) error {
		if i < len(members) {
			return members[i].Grow(t.Context(), len(all))
		}
		options := newcomers[i-len(members)]
		options.Join = true
		rank, err := halyard.Init(t.Context(), options)
		if err == nil {
			all[rank.Job.Rank()] = testutil.Closing(t, rank)
		}
		return err
	})
	return all
}

func previousRanks(g *job.Group) (previous []int) {
	for rank := -1; rank <= g.Size(); rank++ {
		previous = append(previous, g.PreviousRank(rank))
	}
	return previous
}

func TestAJobShrinksToOneRankAndGrowsAgain(t *testing.T) {
	for name, options := range map[string]halyard.Options{
		"by name":             {Job: rand.Text()},
		"over TCP":            {Job: rand.Text(), Transport: p2p.TCP},
		"by address":          {Address: testutil.FreeAddress(t)},
		"by address over TCP": {Address: testutil.FreeAddress(t), Transport: p2p.TCP},
	} {
		t.Run(name, func(t *testing.T) {
			testutil.NoLeaks(t)
			first := options
			first.Size = 5
			ranks := shrink(t, initRanks(t, first), 0, 3)
			requireWhole(t, 1, ranks)
			assert.Equal(t, []int{-1, 1, 2, 4, -1}, previousRanks(ranks[2].Job))
			ranks = shrink(t, ranks, 0, 1)
			requireWhole(t, 2, ranks)
			ranks = grow(t, grow(t, ranks, options), options, options)
			requireWhole(t, 4, ranks)
			for _, rank := range ranks {
				assert.Equal(t, []int{-1, 0, 1, -1, -1, -1}, previousRanks(rank.Job))
			}
			requireWhole(t, 7, grow(t, grow(t, shrink(t, ranks, 0, 1)), options)) // only newcomers are left, and one Grow adds nobody
		})
	}
}

func TestAJobThatBeganAloneGrows(t *testing.T) {
	testutil.NoLeaks(t)
	ranks := initRanks(t, halyard.Options{Size: 1})
	requireWhole(t, 1, grow(t, ranks, halyard.Options{Job: ranks[0].Job.Name()}))
	options := halyard.Options{Size: 1, Address: testutil.FreeAddress(t)}
	requireWhole(t, 1, grow(t, initRanks(t, options), options))
}

func TestNewcomersTakeTheDevicesThatAreFree(t *testing.T) {
	testutil.NoLeaks(t)
	setMachine(t, nil)
	ranks := testutil.Must(halyard.InitAll(t.Context(), halyard.Options{}))(t)
	newcomer := halyard.Options{Job: ranks[0].Job.Name()}
	testutil.Closing(t, ranks[1])
	ranks = grow(t, shrink(t, ranks, 0, 2), newcomer, newcomer, newcomer)
	requireWhole(t, 2, ranks)
	for i, want := range []int{1, 0, 2, 0} {
		assert.Equal(t, want, ranks[i].Device.Index())
	}
}

func TestSubgroupsOutlastAChange(t *testing.T) {
	testutil.NoLeaks(t)
	name := rand.Text()
	ranks, halves := initRanks(t, halyard.Options{Size: 4, Job: name}), make([]*job.Group, 4)
	testutil.All(t, 4, func(i int) (err error) {
		halves[i], err = ranks[i].Job.Split(t.Context(), i/2, 0)
		return err
	})
	for _, half := range halves {
		testutil.Closing(t, half)
	}
	require.NoError(t, halves[0].Close())
	requireWhole(t, 2, grow(t, shrink(t, ranks, 0), halyard.Options{Job: name}))
	require.ErrorIs(t, halves[1].Barrier(t.Context()), errs.ErrPeerLost)
	assert.Equal(t, 1, testutil.Made(halves[1].Shrink(t.Context(), nil))(t).PreviousRank(0))
	testutil.All(t, 2, func(i int) error {
		_, err := halves[2+i].Grow(t.Context(), 3, nil)
		assert.ErrorContains(t, err, "only a whole job can grow")
		return halves[2+i].Barrier(t.Context())
	})
}

func TestShrinkNamesASurvivorThatIsLate(t *testing.T) {
	for late := range 3 {
		t.Run(fmt.Sprint("rank ", late), func(t *testing.T) {
			testutil.NoLeaks(t)
			ranks := initRanks(t, halyard.Options{Size: 4, Job: rand.Text()})
			require.NoError(t, ranks[3].Close())
			results := testutil.Each(3, func(i int) error {
				if i == late {
					return nil
				}
				return ranks[i].Shrink(testutil.Soon(t))
			})
			results[late] = ranks[late].Shrink(t.Context())
			assert.Contains(t, testutil.SameError(t, results, errs.ErrAborted), fmt.Sprintf("rank %d: has not come", late))
			requireWhole(t, 1, shrink(t, ranks[:3]))
		})
	}
}

func TestRanksShrinkWhetherOrNotTheyHadBegunToGrow(t *testing.T) {
	testutil.NoLeaks(t)
	ranks := initRanks(t, halyard.Options{Size: 3, Job: rand.Text()})
	require.NoError(t, ranks[2].Close())
	require.ErrorIs(t, ranks[0].Grow(t.Context(), 4), errs.ErrPeerLost)
	requireWhole(t, 1, shrink(t, ranks[:2]))
}

func TestAFailedGrowLeavesTheJobAsItWas(t *testing.T) {
	testutil.NoLeaks(t)
	name := rand.Text()
	ranks := initRanks(t, halyard.Options{Size: 2, Job: name})
	for want, sizes := range map[string][]int{
		"not to 1": {1, 1}, "not to -3": {2, -3}, "not to 65537": {job.MaxSize + 1, job.MaxSize + 1}, "Grow to 3 on rank 0; Grow to 4 on rank 1": {3, 4},
	} {
		results := testutil.Each(2, func(i int) error { return ranks[i].Grow(t.Context(), sizes[i]) })
		assert.Contains(t, testutil.SameError(t, results, errs.ErrInvalidArgument), want)
		requireWhole(t, 0, ranks)
	}
	results := testutil.Each(2, func(i int) error { return ranks[i].Grow([]context.Context{t.Context(), testutil.Soon(t)}[i], 3) })
	assert.Contains(t, testutil.SameError(t, results, errs.ErrAborted), "rank 1: gave up waiting for newcomers, with 0 of 1")
	require.ErrorIs(t, results[1], context.DeadlineExceeded)
	requireWhole(t, 0, ranks)

	results = testutil.Each(3, func(i int) error {
		if i < 2 {
			return ranks[i].Grow(t.Context(), 3)
		}
		return testutil.Failure(halyard.Init(t.Context(), halyard.Options{Join: true, Job: name, Backend: "tpu"}))
	})
	for _, err := range results {
		testutil.Refused(t, err, errs.ErrInvalidArgument, `rank 2: there is no backend "tpu"`)
	}
	requireWhole(t, 1, grow(t, ranks, halyard.Options{Job: name}))
}

func TestNewcomersWaitForTheJobAndForTheirTurn(t *testing.T) {
	for name, options := range map[string]halyard.Options{"by name": {Job: rand.Text()}, "by address": {Address: testutil.FreeAddress(t)}} {
		t.Run(name, func(t *testing.T) {
			testutil.NoLeaks(t)
			joined, newcomer := make(chan *halyard.Rank, 2), options
			newcomer.Join, options.Size = true, 2
			for range cap(joined) {
				go func() {
					rank, err := halyard.Init(t.Context(), newcomer)
					assert.NoError(t, err)
					joined <- rank
				}()
			}
			ranks := make([]*halyard.Rank, 2)
			testutil.All(t, 2, func(i int) (err error) {
				time.Sleep(time.Duration(i) * 200 * time.Millisecond) // so that they find rank 0 waiting
				own := options
				own.Rank = i
				ranks[i], err = halyard.Init(t.Context(), own)
				return err
			})
			testutil.Closing(t, ranks[0])
			testutil.Closing(t, ranks[1])
			for epoch := 1; epoch <= 2; epoch++ {
				testutil.All(t, len(ranks), func(i int) error { return ranks[i].Grow(t.Context(), len(ranks)+1) })
				ranks = append(ranks, testutil.Closing(t, <-joined))
				requireWhole(t, epoch, ranks)
			}
		})
	}
}

func TestStrangersAreTurnedAway(t *testing.T) {
	testutil.NoLeaks(t)
	name, address := rand.Text(), testutil.FreeAddress(t)
	ranks := initRanks(t, halyard.Options{Size: 1, Job: name, Address: address, Secret: "right"})
	grown := make(chan error)
	go func() { grown <- ranks[0].Grow(t.Context(), 2) }()
	for _, c := range []struct {
		options halyard.Options
		class   error
		text    string
	}{
		{halyard.Options{Job: name, Secret: "wrong"}, errs.ErrInvalidArgument, "HALYARD_SECRET"},
		{halyard.Options{Address: address, Secret: "wrong"}, errs.ErrInvalidArgument, "HALYARD_SECRET"},
		{halyard.Options{Address: address}, errs.ErrInvalidArgument, "HALYARD_SECRET"},
		{halyard.Options{Job: "other", Address: address, Secret: "right"}, errs.ErrInvalidArgument, `not "other"`},
		{halyard.Options{Job: name + "x", Secret: "right", Timeout: 50 * time.Millisecond}, errs.ErrPeerLost, "did not admit this rank"},
		{halyard.Options{}, errs.ErrInvalidArgument, "needs the job's name"},
	} {
		c.options.Join = true
		testutil.Refused(t, testutil.Failure(halyard.Init(t.Context(), c.options)), c.class, c.text)
	}
	newcomer := testutil.Made(halyard.Init(t.Context(), halyard.Options{Join: true, Job: name, Secret: " right\r\n"}))(t)
	require.NoError(t, <-grown)
	requireWhole(t, 1, append(ranks, newcomer))
}

func TestTheJoinVariableIsReadAsPeopleTypeIt(t *testing.T) {
	for _, text := range []string{"1", " 1\r\n", "\uFEFFTrue", "YES", "on"} {
		t.Setenv("HALYARD_JOIN", text)
		testutil.Refused(t, testutil.Failure(halyard.Init(t.Context(), halyard.Options{})), errs.ErrInvalidArgument, "a newcomer")
	}
	for _, text := range []string{"", " ", "0", "False\n", "no"} {
		t.Setenv("HALYARD_JOIN", text)
		assert.Zero(t, testutil.Made(halyard.Init(t.Context(), halyard.Options{}))(t).Job.Epoch())
	}
	t.Setenv("HALYARD_JOIN", "my-job")
	testutil.Refused(t, testutil.Failure(halyard.Init(t.Context(), halyard.Options{})), errs.ErrInvalidArgument, `HALYARD_JOIN is "my-job"`)
}

// shortSilence is long enough for a loaded machine.
const shortSilence = "HALYARD_SILENCE=2s"

// suspension stops a rank until the job has ended without it, and without a rank that dies meanwhile.
type suspension struct{ victim, dead int }

func (s suspension) String() string { return fmt.Sprintf("rank %d, dead %d", s.victim, s.dead) }

func TestASuspendedRankCannotGoOnAlone(t *testing.T) {
	inParallel(t, []suspension{{0, -1}, {2, -1}, {2, 0}}, func(t *testing.T, c suspension) {
		name, processes := rand.Text(), make([]*testutil.Process, 4)
		for id := range processes {
			processes[id] = onHost.start(t, role{ID: id, Script: []string{"pause", "shrink", "settle"}}, append(testutil.Place(name, id, 4), shortSilence))
		}
		expect(t, "started", processes...)
		expect(t, "paused", processes...)
		processes[c.victim].Signal(syscall.SIGSTOP)
		if c.dead >= 0 {
			processes[c.dead].Signal(syscall.SIGKILL)
		}
		survivors := slices.DeleteFunc([]int{0, 1, 2, 3}, func(id int) bool { return id == c.victim || id == c.dead })
		for _, id := range survivors {
			processes[id].Signal(syscall.SIGUSR1)
		}
		for _, id := range survivors {
			assert.Equal(t, survivors, finish(t, processes[id]).Members)
		}
		processes[c.victim].Signal(syscall.SIGUSR1)
		processes[c.victim].Signal(syscall.SIGCONT)
		r := finish(t, processes[c.victim])
		assert.Contains(t, r.Error, fmt.Sprintf("Shrink: rank %d: has been silent", c.victim), r.History)
		assert.True(t, r.Lost)
	})
}

func TestASuspendedNewcomerDoesNotHoldUpTheJob(t *testing.T) {
	name := rand.Text()
	member := onHost.start(t, role{Script: []string{"grow", "settle"}, GrowTo: 2}, append(testutil.Place(name, 0, 1), shortSilence))
	newcomer := onHost.start(t, role{ID: 1, At: 1 + slices.Index(newcomerSteps, "admitted"), Pause: true}, joining(name))
	expect(t, "started", member, newcomer)
	expect(t, "paused", newcomer)
	newcomer.Signal(syscall.SIGSTOP)
	r := finish(t, member)
	assert.Contains(t, r.History[0], "failed: rank 1: has been silent")
	assert.Equal(t, []int{0}, r.Members)
	newcomer.Signal(syscall.SIGUSR1)
	newcomer.Signal(syscall.SIGCONT)
	assert.Equal(t, r.History, finish(t, newcomer).History)
}
