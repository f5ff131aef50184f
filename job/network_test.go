package job_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

func TestRanksThatMeetOverTCPOnOneMachinePassDescriptors(t *testing.T) {
	testutil.NoLeaks(t)
	groups := testutil.JoinAll(t, job.Options{Size: 3, Address: testutil.FreeAddress(t)})
	testutil.All(t, 3, func(rank int) error {
		g := groups[rank]
		assert.Equal(t, [3]int{rank, 1, rank}, [3]int{g.Rank(), g.Machines(), g.LocalRank()})
		parcels, err := g.Exchange(t.Context(), "files", job.Parcel{File: os.Stdin}, nil)
		for _, parcel := range parcels {
			err = errors.Join(err, parcel.File.Close())
		}
		return err
	})
}

func TestGroupsAcrossMachines(t *testing.T) {
	for name, address := range map[string]string{"met on the machine": "", "met over TCP": testutil.FreeAddress(t)} {
		t.Run(name, func(t *testing.T) {
			testutil.NoLeaks(t)
			groups := testutil.JoinAll(t, job.Options{Size: 5, Address: address, Apart: true})
			testutil.All(t, 5, func(rank int) error {
				g := groups[rank]
				assert.Equal(t, [4]int{5, 3, -1, rank}, [4]int{g.Machines(), g.Machine(3), g.Machine(5), g.LocalRank()})
				_, err := g.Exchange(t.Context(), "files", job.Parcel{File: os.Stdin}, nil)
				assert.ErrorContains(t, err, "spans 5 machines")

				sub, err := g.Split(t.Context(), rank%2, -rank)
				if err != nil {
					return err
				}
				all, err := sub.AllGather(t.Context(), []byte(strconv.Itoa(rank)))
				assert.Equal(t, []string{"[4 2 0]", "[3 1]"}[rank%2], fmt.Sprintf("%s", all))
				assert.Equal(t, sub.Size(), sub.Machines())
				return errors.Join(err, sub.Close())
			})
			require.NoError(t, groups[3].Close())
			results := testutil.Each(3, func(rank int) error { return groups[rank].Barrier(t.Context()) })
			assert.Contains(t, testutil.SameError(t, results, errs.ErrPeerLost), "rank 3: has left the group")
		})
	}
}

func startApart(t *testing.T, program string, silence string) []*testutil.Process {
	ranks := testutil.StartJob(t, program, 4, "APART=1", "HALYARD_ADDRESS="+testutil.FreeAddress(t), "HALYARD_SILENCE="+silence)
	for _, p := range ranks {
		require.Equal(t, "ready", p.Line())
	}
	return ranks
}

func TestALostMachineIsNamed(t *testing.T) {
	for signal, want := range map[syscall.Signal]string{syscall.SIGKILL: "rank %d: died", syscall.SIGSTOP: "rank %d: has been silent for 2s"} {
		for _, victim := range []int{0, 2} {
			t.Run(fmt.Sprint(signal, victim), func(t *testing.T) {
				t.Parallel()
				ranks := startApart(t, "barriers", "2s")
				ranks[victim].Signal(signal)
				for rank, p := range ranks {
					if rank != victim {
						assert.Regexp(t, fmt.Sprintf(want, victim), p.Finish(1))
					}
				}
			})
		}
	}
}

func TestSilenceIsNoticedAfterRankZeroHasLeft(t *testing.T) {
	t.Parallel()
	ranks := startApart(t, "watching", "2s")
	ranks[0].Finish(0)
	ranks[1].Signal(syscall.SIGSTOP)
	for _, p := range ranks[2:] {
		assert.Contains(t, p.Finish(1), "rank 1: has been silent")
	}
}

func TestAJobSurvivesBeingSuspendedAsAWhole(t *testing.T) {
	t.Parallel()
	for _, pause := range []time.Duration{2100 * time.Millisecond, 3 * time.Second} { // about the limit, and far beyond
		t.Run(pause.String(), func(t *testing.T) {
			t.Parallel()
			ranks := startApart(t, "barriers", "2s")
			for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
				for _, p := range ranks {
					p.Signal(signal)
				}
				time.Sleep(pause)
			}
			ranks[3].Signal(syscall.SIGKILL)
			assert.Contains(t, ranks[1].Finish(1), "rank 3: died")
		})
	}
}

func TestWhatAJobAcrossMachinesLacksIsExplained(t *testing.T) {
	for _, c := range []struct {
		variables map[string]string
		want      []string
	}{
		{map[string]string{"RANK": "0", "WORLD_SIZE": "16", "LOCAL_WORLD_SIZE": "8", "MASTER_ADDR": "head.invalid"},
			[]string{"meet at head.invalid", "mpirun -x HALYARD_SECRET", "srun", "torchrun", "secretKeyRef"}},
		{map[string]string{"PMI_RANK": "0", "PMI_SIZE": "4", "MPI_LOCALNRANKS": "2"}, []string{"where rank 0 is", "-genv HALYARD_ADDRESS"}},
		{map[string]string{"JOB_COMPLETION_INDEX": "1", "HALYARD_SIZE": "2"}, []string{"JOB-0.SERVICE"}},
		{map[string]string{"HALYARD_RANK": "0", "HALYARD_SIZE": "2", "HALYARD_ADDRESS": "localhost:http"}, []string{"not HOST or HOST:PORT"}},
		{map[string]string{"HALYARD_RANK": "0", "HALYARD_SIZE": "2", "HALYARD_ADDRESS": "tcp://localhost:1"}, []string{"not HOST or HOST:PORT"}},
		{map[string]string{"HALYARD_SILENCE": "soon"}, []string{`HALYARD_SILENCE: "soon" is not a duration`}},
		{map[string]string{"JOB_COMPLETION_INDEX": "3", "HALYARD_ADDRESS": "localhost"}, []string{"set HALYARD_SIZE", "JOB_COMPLETION_INDEX"}},
		{map[string]string{"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "master-0.invalid"}, []string{"meet at master-0.invalid (MASTER_ADDR)", "HALYARD_SECRET"}},
		{map[string]string{"PMI_RANK": "0", "PMI_SIZE": "2", "PMI_LOCAL_SIZE": "1"}, []string{`PMI_LOCAL_SIZE="1"`, "HALYARD_ADDRESS"}},
		{map[string]string{"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_STEP_NODELIST": "localhost,b", "SLURM_NODEID": "1"},
			[]string{`SLURM_NODEID="1"`, "HALYARD_ADDRESS"}},
		{map[string]string{"HALYARD_SILENCE": "0s"}, []string{"at least 10ms"}},
	} {
		t.Run(c.want[0], func(t *testing.T) {
			for name, value := range c.variables {
				t.Setenv(name, value)
			}
			_, err := job.Join(t.Context(), job.Options{})
			require.ErrorIs(t, err, errs.ErrInvalidArgument)
			for _, want := range c.want {
				assert.ErrorContains(t, err, want)
			}
		})
	}
}

func TestUnauthenticatedTCPConnectionsDoNotFailAJoin(t *testing.T) {
	testutil.NoLeaks(t)
	address := testutil.FreeAddress(t)
	options := func(rank int, secret string) job.Options {
		return job.Options{Rank: rank, Size: 2, Address: address, Secret: secret}
	}
	leader := make(chan []error)
	go func() { leader <- joinAll(t.Context(), "", options(0, "right")) }()
	require.ErrorContains(t, joinAll(t.Context(), "", options(1, "wrong"))[0], "the secret (HALYARD_SECRET) differs")
	require.ErrorContains(t, joinAll(t.Context(), "another", options(0, "right"))[0], "something else holds the port")
	for _, bytes := range []string{"", "GET / HTTP/1.1\r\n" + rand.Text()} {
		_, err := testutil.Made(net.Dial("tcp", address))(t).Write([]byte(bytes))
		require.NoError(t, err)
	}
	require.NoError(t, joinAll(t.Context(), "", options(1, "right"))[0])
	require.NoError(t, (<-leader)[0])
}

func TestRankZeroTellsOfACallerWithTheWrongSecret(t *testing.T) {
	testutil.NoLeaks(t)
	address := testutil.FreeAddress(t)
	results := joinAll(t.Context(), "",
		job.Options{Rank: 0, Size: 2, Address: address, Secret: "right", Timeout: 3 * time.Second},
		job.Options{Rank: 1, Size: 2, Address: address, Secret: "wrong"})
	assert.Regexp(t, "gave up waiting for rank 1.*another secret", results[0])
}

func TestAnAbsentRankZeroIsNamedWithItsAddress(t *testing.T) {
	testutil.NoLeaks(t)
	address := testutil.FreeAddress(t)
	_, err := job.Join(t.Context(), job.Options{Rank: 1, Size: 2, Address: address, Timeout: time.Second})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Regexp(t, "rank 0: did not open the job at "+address+".*refused", err.Error())
}

func TestRanksMustAgreeOnBeingApart(t *testing.T) {
	results := joinAll(t.Context(), rand.Text(), job.Options{Rank: 0, Size: 2}, job.Options{Rank: 1, Size: 2, Apart: true})
	assert.Contains(t, testutil.SameError(t, results, errs.ErrInvalidArgument), "rank 1: disagrees")
}

// BenchmarkSetUp shows how joining grows with the number of machines.
func BenchmarkSetUp(b *testing.B) {
	for _, size := range []int{51, 512} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			for b.Loop() {
				before := testutil.Held(b).Descriptors
				groups := testutil.JoinAll(b, job.Options{Size: size, Address: testutil.FreeAddress(b), Apart: true})
				testutil.All(b, size, func(rank int) error { return groups[rank].Barrier(b.Context()) })
				b.StopTimer()
				b.ReportMetric(float64(testutil.Held(b).Descriptors-before)/float64(size), "descriptors/rank")
				testutil.All(b, size, func(rank int) error { return groups[rank].Close() })
				b.StartTimer()
			}
		})
	}
}
