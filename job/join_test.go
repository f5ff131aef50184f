package job_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

// joinAll joins with each of the options at once, and closes what it gets.
func joinAll(ctx context.Context, name string, options ...job.Options) []error {
	return testutil.Each(len(options), func(i int) error {
		options[i].Name = name
		g, err := job.Join(ctx, options[i])
		if err != nil {
			return err
		}
		return g.Close()
	})
}

func TestAloneIsAJobOfOne(t *testing.T) {
	testutil.NoLeaks(t)
	first, second := testutil.Made(job.Join(t.Context(), job.Options{}))(t), testutil.Made(job.Join(t.Context(), job.Options{}))(t)
	assert.Equal(t, "rank 0 of 1", first.String())
	require.NoError(t, second.Barrier(t.Context()))
}

func TestAJobCanBeJoinedAgainAndAgain(t *testing.T) {
	testutil.NoLeaks(t)
	name := rand.Text()
	testutil.All(t, 3, func(rank int) error {
		for range 100 {
			g, err := job.Join(t.Context(), job.Options{Rank: rank, Size: 3, Name: name})
			if err != nil {
				return err
			}
			if err := g.Close(); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestMissingRanksAreNamed(t *testing.T) {
	testutil.NoLeaks(t)
	results := joinAll(t.Context(), rand.Text(), job.Options{Rank: 0, Size: 4}, job.Options{Rank: 2, Size: 4, Timeout: 500 * time.Millisecond})
	assert.Contains(t, testutil.SameError(t, results, errs.ErrPeerLost), "gave up waiting for ranks 1 and 3 to join the job: timed out after 500ms")
	require.ErrorIs(t, results[1], context.DeadlineExceeded)

	results = joinAll(testutil.Soon(t), rand.Text(), job.Options{Rank: 1, Size: 3}, job.Options{Rank: 2, Size: 3})
	assert.Contains(t, testutil.SameError(t, results, errs.ErrPeerLost), "rank 0: did not open the job")
}

func TestADuplicateIsNamed(t *testing.T) {
	testutil.NoLeaks(t)
	for _, ranks := range [][]int{{0, 1, 1, 3}, {0, 0, 2, 3}} {
		var options []job.Options
		for _, rank := range ranks {
			options = append(options, job.Options{Rank: rank, Size: 4})
		}
		results := joinAll(t.Context(), rand.Text(), options...)
		assert.Contains(t, testutil.SameError(t, results, errs.ErrInvalidArgument), fmt.Sprintf("rank %d: is claimed twice", ranks[1]))
	}
}

func TestARankOfAnotherSizeIsNamed(t *testing.T) {
	results := joinAll(t.Context(), rand.Text(), job.Options{Rank: 0, Size: 2}, job.Options{Rank: 5, Size: 8})
	assert.Contains(t, testutil.SameError(t, results, errs.ErrInvalidArgument), "rank 5: expects a job of 8 ranks, but rank 0 one of 2")
}

func TestBadOptionsAreRefused(t *testing.T) {
	for want, options := range map[string]job.Options{
		"has no rank 2":           {Rank: 2, Size: 2, Name: "x"},
		"has no rank -1":          {Rank: -1, Size: 2, Name: "x"},
		"not -3":                  {Size: -3},
		"rank 1 but no size":      {Rank: 1},
		"negative":                {Timeout: -1},
		"one name in HALYARD_JOB": {Size: 2},
	} {
		_, err := job.Join(t.Context(), options)
		require.ErrorIs(t, err, errs.ErrInvalidArgument)
		assert.ErrorContains(t, err, want)
	}
	_, err := job.Local(t.Context(), 0)
	require.ErrorIs(t, err, errs.ErrInvalidArgument)
}

// awaitSocket waits until a job's socket has that many connections, accepted or not.
func awaitSocket(t *testing.T, socket string, connections int) {
	require.Eventually(t, func() bool {
		sockets, err := os.ReadFile("/proc/net/unix")
		return err == nil && bytes.Count(sockets, []byte(socket)) > connections
	}, time.Minute, time.Millisecond)
}

func TestUnauthenticatedConnectionsDoNotFailAJoin(t *testing.T) {
	testutil.NoLeaks(t)
	name := rand.Text()
	options := func(rank int, secret string) job.Options {
		return job.Options{Rank: rank, Size: 2, Name: name, Secret: secret}
	}
	leader := make(chan []error)
	go func() { leader <- joinAll(t.Context(), name, options(0, "right")) }()
	socket := job.SocketOf(options(0, ""))
	awaitSocket(t, socket, 0)

	for _, bytes := range []string{"", "\xff\xff\xff\xff\xff\xff\xff\xff", "\x03\x00\x00\x00\x00\x00\x00\x00{{{"} {
		_, err := testutil.Made(net.Dial("unix", socket))(t).Write([]byte(bytes))
		require.NoError(t, err)
	}
	require.ErrorContains(t, joinAll(t.Context(), name, options(1, "wrong"))[0], "secret")
	require.NoError(t, joinAll(t.Context(), name, options(1, "right"))[0])
	require.NoError(t, (<-leader)[0])
}

func TestADeathWhileJoiningIsNamed(t *testing.T) {
	for _, victim := range []int{0, 1} {
		name := rand.Text()
		t.Setenv("HALYARD_JOB", name)
		ranks := []*testutil.Process{testutil.Start(t, "tags", testutil.Place(name, 0, 4)), testutil.Start(t, "tags", testutil.Place(name, 1, 4))}
		t.Setenv("HALYARD_RANK", "0")
		t.Setenv("HALYARD_SIZE", "4")
		awaitSocket(t, job.SocketOf(job.Options{}), 2)
		time.Sleep(500 * time.Millisecond) // for the hello, which nothing outside shows
		ranks[victim].Signal(syscall.SIGKILL)
		survivors := []*testutil.Process{ranks[1-victim]}
		if victim != 0 { // rank 0 stays to tell those who come late
			survivors = append(survivors, testutil.Start(t, "tags", testutil.Place(name, 2, 4)), testutil.Start(t, "tags", testutil.Place(name, 3, 4)))
		}
		for _, p := range survivors {
			assert.Contains(t, p.Finish(1), fmt.Sprintf("rank %d: died", victim))
		}
	}
}

// Each job is a shell that starts two ranks behind a wrapper, as a launcher would.
// The second rank comes late, so both jobs are waiting at the same time.
func TestTwoJobsNeverMeet(t *testing.T) {
	for launcher, variables := range map[string]string{
		"halyard":            "HALYARD_RANK=$r HALYARD_SIZE=2 HALYARD_JOB=$ID",
		"torchrun":           "RANK=$r WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=$ID TORCHELASTIC_RUN_ID=none",
		"bare RANK":          "RANK=$r WORLD_SIZE=2",
		"Open MPI":           "OMPI_COMM_WORLD_RANK=$r OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=$ID",
		"MPICH":              "PMI_RANK=$r PMI_SIZE=2",
		"MPICH, both named":  "PMI_RANK=$r PMI_SIZE=2 HALYARD_JOB=same",
		"MPICH in port mode": "PMI_ID=$r HALYARD_SIZE=2 MPI_LOCALNRANKS=2 PMI_PORT=localhost:$ID",
		"prterun":            "PMIX_RANK=$r HALYARD_SIZE=2 PMIX_NAMESPACE=$ID",
		"PALS":               "PALS_RANKID=$r HALYARD_SIZE=2 PALS_LOCAL_SIZE=2 PALS_APID=$ID",
		"RANK from Slurm's":  "SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=7 SLURM_STEP_ID=$ID RANK=$r WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=1",
		"Slurm":              "SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=7 SLURM_STEP_ID=$ID",
	} {
		t.Run(launcher, func(t *testing.T) {
			script := fmt.Sprintf(`for r in 0 1; do env %s sh -c '"$0"; :' "$0" & sleep 0.1; done; wait`, variables)
			jobs := map[string]*testutil.Process{}
			for _, tag := range []string{"a", "b"} {
				jobs[tag] = testutil.Start(t, "tags", []string{"TAG=" + tag, "ID=" + rand.Text()}, "sh", "-c", script)
			}
			for tag, p := range jobs {
				want := []string{fmt.Sprintf("rank 0 of 2 [%s %[1]s]", tag), fmt.Sprintf("rank 1 of 2 [%s %[1]s]", tag)}
				assert.ElementsMatch(t, want, strings.Split(p.Finish(0), "\n"))
			}
		})
	}
}

func TestALauncherTellsJobsApartWhoseRanksAreGiven(t *testing.T) {
	t.Setenv("MASTER_ADDR", "localhost")
	t.Setenv("MASTER_PORT", rand.Text())
	require.NoError(t, errors.Join(joinAll(t.Context(), "", job.Options{Size: 2}, job.Options{Rank: 1, Size: 2})...))
	first := job.SocketOf(job.Options{Size: 2, Name: "train"})
	t.Setenv("MASTER_PORT", "1")
	assert.NotEqual(t, first, job.SocketOf(job.Options{Size: 2, Name: "train"}))
}

func TestWithNoLauncherItsVariablesPlayNoPart(t *testing.T) {
	options := job.Options{Size: 2, Name: "train", NoLauncher: true}
	plain := job.SocketOf(options)
	for name, value := range map[string]string{"MASTER_ADDR": "elsewhere", "MASTER_PORT": "1", "RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"} {
		t.Setenv(name, value)
	}
	assert.Equal(t, plain, job.SocketOf(options))
	require.NoError(t, errors.Join(joinAll(t.Context(), rand.Text(), job.Options{Size: 2, NoLauncher: true}, job.Options{Rank: 1, Size: 2, NoLauncher: true})...))
}

func TestAHubThatIsOutOfDescriptors(t *testing.T) {
	if !testutil.Apart(t) {
		return
	}
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	restore := func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
	// start returns once rank 0 has warned that it cannot accept a connection.
	start := func(ctx context.Context, name string) <-chan error {
		var log recording
		leader := make(chan error, 1)
		go func() {
			leader <- joinAll(ctx, name, job.Options{Size: 2, Logger: slog.New(slog.NewTextHandler(&log, nil))})[0]
		}()
		socket := job.SocketOf(job.Options{Size: 2, Name: name})
		awaitSocket(t, socket, 1)
		fd := testutil.Must(syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0))(t)
		t.Cleanup(func() { assert.NoError(t, syscall.Close(fd)) })
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 3, Max: limit.Max}))
		require.NoError(t, syscall.Connect(fd, &syscall.SockaddrUnix{Name: socket}))
		require.Eventually(t, func() bool { return strings.Contains(log.String(), "too many open files") }, time.Minute, time.Millisecond)
		return leader
	}

	name := rand.Text()
	leader := start(t.Context(), name)
	restore()
	require.NoError(t, joinAll(t.Context(), name, job.Options{Rank: 1, Size: 2})[0], "it admits ranks once the shortage ends")
	require.NoError(t, <-leader)

	ctx, cancel := context.WithCancel(t.Context())
	leader = start(ctx, rand.Text())
	cancel()
	err := <-leader
	restore()
	assert.Regexp(t, "rank 0 cannot accept connections.*too many open files", err)
}
