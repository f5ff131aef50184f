package halyard

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/cli/status"
	"github.com/halyard/halyard/internal/testutil"
)

// testJob is only ever asked by its name, or in a network namespace, so that no other test's job is contacted.
type testJob struct {
	t       *testing.T
	name    string
	enter   []string
	ranks   []*exec.Cmd
	outputs []*bufio.Reader
}

func startJob(t *testing.T, scenario string, size int, env ...string) *testJob {
	t.Helper()
	j := &testJob{t: t, name: rand.Text()}
	j.start(scenario, size, env...)
	j.firstLines()
	return j
}

func (j *testJob) command(words ...string) *exec.Cmd {
	words = slices.Concat(j.enter, words)
	return exec.CommandContext(j.t.Context(), words[0], words[1:]...)
}

func (j *testJob) start(scenario string, size int, env ...string) {
	for rank := range size {
		j.startRank(scenario, append(testutil.Place(j.name, rank, size), env...)...)
	}
}

func (j *testJob) startRank(scenario string, env ...string) {
	cmd := j.command("scenario", scenario)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	output := testutil.Must(cmd.StdoutPipe())(j.t)
	require.NoError(j.t, cmd.Start())
	j.t.Cleanup(func() { _ = cmd.Wait() }) // the test's context kills it
	j.ranks, j.outputs = append(j.ranks, cmd), append(j.outputs, bufio.NewReader(output))
}

func (j *testJob) firstLines() (lines []string) {
	for _, output := range j.outputs {
		line := testutil.Must(output.ReadString('\n'))(j.t)
		require.Regexp(j.t, `^(ready|\{)`, line)
		lines = append(lines, line)
	}
	return lines
}

func (j *testJob) signal(rank int, signal syscall.Signal) {
	require.NoError(j.t, j.ranks[rank].Process.Signal(signal))
}

func (j *testJob) pid(rank int) int { return j.ranks[rank].Process.Pid }

func (j *testJob) run(args ...string) string {
	j.t.Helper()
	output, err := j.command(append([]string{"halyard", "status"}, args...)...).CombinedOutput()
	require.NoError(j.t, err, "%s", output)
	return string(output)
}

func (j *testJob) status(flags ...string) string { return j.run(append(flags, j.name)...) }

func (j *testJob) report() status.Job {
	j.t.Helper()
	output := j.status("--json")
	require.NotContains(j.t, output, ": null")
	var report status.Report
	require.NoError(j.t, json.Unmarshal([]byte(output), &report))
	require.Len(j.t, report.Jobs, 1, output)
	return report.Jobs[0]
}

// await returns the report once the ranks are in these states.
func (j *testJob) await(want string) status.Job {
	j.t.Helper()
	for deadline := time.Now().Add(hangTimeout / 2); ; time.Sleep(300 * time.Millisecond) {
		job := j.report()
		var states []string
		for _, rank := range job.Ranks {
			states = append(states, string(rank.State))
		}
		if strings.Join(states, " ") == want {
			j.t.Log("\n" + j.status())
			return job
		}
		require.True(j.t, time.Now().Before(deadline), "want %s, have %s", want, states)
	}
}

func onEachTransport(t *testing.T, test func(t *testing.T, transport string)) {
	t.Parallel()
	for _, transport := range []string{"auto", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			test(t, "HALYARD_TRANSPORT="+transport)
		})
	}
}

func TestStatusNamesAStuckRank(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport string) {
		j := startJob(t, "stuck", 3, transport)
		job := j.await("waiting behind waiting")
		assert.Equal(t, []int{1}, job.WaitingFor)
		assert.Equal(t, j.pid(1), job.Ranks[1].PID)
		assert.Len(t, job.Ranks[1].Calls, 1)
		assert.False(t, job.Ranks[2].Calls[1].Finished)
		text := j.status()
		assert.Regexp(t, fmt.Sprintf(`3 ranks: waiting for rank 1\n  rank 1: behind; .*\(collective 1\)\n    host .*, process %d\n`, j.pid(1)), text)
		assert.Regexp(t, `ranks 0 and 2: waiting [\d.]+s for rank 1 in AllReduce of 4 float32 by sum \(collective 2\)\n`, text)
	})
}

func TestStatusNamesASuspendedRankAndTheJobGoesOn(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport string) {
		j := startJob(t, "busy", 3, transport, "HALYARD_SILENCE=5m")
		for rank, states := range []string{"suspended waiting waiting", "waiting suspended waiting"} {
			j.signal(rank, syscall.SIGSTOP)
			assert.Equal(t, []int{rank}, j.await(states).WaitingFor)
			j.signal(rank, syscall.SIGCONT)
			assert.Empty(t, j.await("running running running").WaitingFor)
		}
	})
}

func TestStatusListsTheProcessesOfASuspendedJob(t *testing.T) {
	t.Parallel()
	j := startJob(t, "busy", 2)
	j.signal(0, syscall.SIGSTOP)
	j.signal(1, syscall.SIGSTOP)
	job := j.await("suspended suspended")
	assert.Equal(t, j.name, job.Name)
	assert.Equal(t, j.pid(1), job.Ranks[1].PID)
	assert.Contains(t, j.status(), fmt.Sprintf("processes %d %d\n", j.pid(0), j.pid(1)))
	j.signal(0, syscall.SIGCONT)
	j.signal(1, syscall.SIGCONT)
	j.await("running running")
}

func TestStatusNamesALostRank(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport string) {
		j := startJob(t, "stuck", 3, transport)
		j.signal(1, syscall.SIGKILL)
		j.await("failed died failed")
		assert.Regexp(t, fmt.Sprintf(`has lost rank 1\n  rank 1: died.*\n    host .*, process %d\n`, j.pid(1)), j.status())
	})
}

func TestStatusNamesASilentRank(t *testing.T) {
	t.Parallel()
	j := startJob(t, "stuck", 2, "HALYARD_SILENCE=3s")
	j.signal(1, syscall.SIGSTOP)
	j.await("failed silent")
}

func TestStatusFollowsWaitsAcrossGroups(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport string) {
		job := startJob(t, "chain", 4, transport).await("behind waiting waiting waiting")
		assert.Equal(t, []int{0}, job.WaitingFor)
		for rank := 1; rank < 4; rank++ {
			assert.Equal(t, []int{rank - 1}, job.Ranks[rank].WaitingFor)
		}
		assert.Equal(t, "Recv of 1 int32 from rank 1 (message 1)", job.Ranks[2].Call)
		assert.Equal(t, "job.Group's Barrier among ranks 2 and 3", job.Ranks[3].Call)
	})
}

func TestStatusFindsADeadlockAcrossGroups(t *testing.T) {
	t.Parallel()
	job := startJob(t, "deadlock", 3).await("waiting waiting waiting")
	assert.Equal(t, []int{0, 1, 2}, job.Deadlock)
	assert.Equal(t, []int{1}, job.WaitingFor)
}

func TestStatusNamesABusyStream(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport string) {
		job := startJob(t, "stream", 2, transport).await("waiting stream_busy")
		assert.Equal(t, []int{1}, job.WaitingFor)
		assert.Empty(t, job.Deadlock)
	})
}

func TestStatusNamesTheRankThatAShrinkAwaits(t *testing.T) {
	t.Parallel()
	j := startJob(t, "late for shrink", 3)
	assert.Equal(t, []int{2}, j.await("died waiting behind").WaitingFor)
	assert.Contains(t, j.status(), "for rank 2 in job.Group's Shrink")
}

func TestStatusAfterShrink(t *testing.T) {
	t.Parallel()
	j := startJob(t, "shrink", 4)
	job := j.await("waiting behind waiting")
	assert.Equal(t, []int{1}, job.WaitingFor)
	assert.Equal(t, j.pid(2), job.Ranks[1].PID)
}

func TestStatusAfterGrow(t *testing.T) {
	t.Parallel()
	j := startJob(t, "grow", 2)
	assert.Equal(t, 1, j.await("growing growing").Newcomers)
	assert.Regexp(t, `: waiting for 1 newcomer\n  ranks 0 and 1: waiting .* in job.Group's Grow to 3\n`, j.status())
	j.signal(1, syscall.SIGSTOP)
	assert.Equal(t, []int{1}, j.await("waiting suspended").WaitingFor)
	j.signal(1, syscall.SIGCONT)
	j.startRank("grow", "HALYARD_JOIN=1", "HALYARD_JOB="+j.name)
	j.firstLines()
	job := j.await("waiting behind waiting")
	assert.Equal(t, []int{1}, job.WaitingFor)
	assert.Equal(t, []int{0, 1}, job.Ranks[2].WaitingFor)
}

func TestStatusCountsAsStatsDoesAndNamesALateRank(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport string) {
		j := &testJob{t: t, name: rand.Text()}
		j.start("late", 3, transport)
		var stats ccl.Stats
		require.NoError(t, json.Unmarshal([]byte(j.firstLines()[0]), &stats))
		job := j.await("running running running")
		assert.Greater(t, job.Ranks[2].LateSeconds, lateBy.Seconds()/2)
		assert.Regexp(t, `usually late: rank 2, by \d`, j.status())
		total := job.Communicators[0].Members[0].Totals[0]
		assert.InEpsilon(t, stats.Time.Seconds(), total.Seconds, 0.05)
		metrics := j.status("--prometheus")
		assert.Regexp(t, fmt.Sprintf(`\nhalyard_calls_total\{.*rank="0".*call="AllReduce"\} %d\n`, stats.Calls), metrics)
		assert.Regexp(t, fmt.Sprintf(`\nhalyard_call_bytes_total\{.*rank="0".*call="AllReduce"\} %d\n`, stats.Bytes), metrics)
	})
}

func TestStatusWritesATrace(t *testing.T) {
	t.Parallel()
	j := startJob(t, "stuck", 2)
	j.await("waiting behind")
	path := filepath.Join(t.TempDir(), "calls.json")
	assert.Contains(t, j.status("--trace", path), "waiting for rank 1")
	trace := testutil.Must(os.ReadFile(path))(t)
	assert.True(t, json.Valid(trace))
	assert.Equal(t, 2, bytes.Count(trace, []byte(`"name":"AllReduce",`)))
	assert.Equal(t, 1, bytes.Count(trace, []byte(`"name":"AllReduce (unfinished)",`)))
	assert.True(t, json.Valid([]byte(j.status("--trace", "-"))))

	full := j.command("sh", "-c", `trap '' XFSZ; ulimit -f 0; exec halyard status "$0" --trace "$1"`, j.name, path)
	output, _ := full.CombinedOutput()
	assert.Equal(t, 1, full.ProcessState.ExitCode())
	assert.Contains(t, string(output), "cannot write "+path)
	assert.Equal(t, trace, testutil.Must(os.ReadFile(path))(t))
	assert.Len(t, testutil.Must(os.ReadDir(filepath.Dir(path)))(t), 1)
}

func TestStatusShowsAllJobsOfTheMachine(t *testing.T) {
	t.Parallel()
	j := &testJob{t: t, name: "a\"b\\c\nd\x1b[2J\u009be", enter: testutil.Machines(t, 1)[0].Enter}
	assert.Equal(t, "No job of yours is running on this machine.\n", j.run())
	j.start("late", 1)
	j.start("late", 1)
	j.firstLines()
	assert.Equal(t, 2, strings.Count(j.run(), `Job a"b\c\nd\x1b[2J\u009be, 1 rank: `))
	assert.Equal(t, 2, strings.Count(j.run("--json"), `"name": "a\"b\\c\nd\u001b[2J\u009be"`))
	metrics := j.run("--prometheus")
	assert.Equal(t, 2, strings.Count(metrics, `halyard_calls_total{job_name="a\"b\\c\nd\\x1b[2J\\u009be",`))
	seen := map[string]bool{}
	for line := range strings.Lines(metrics) {
		series, _, _ := strings.Cut(line, "} ")
		assert.False(t, seen[series], series)
		seen[series] = true
	}
	assert.Contains(t, j.run("other"), `named "other"`)
}

func TestStatusAsksRanksOnOtherMachines(t *testing.T) {
	t.Parallel()
	machines, j := testutil.Machines(t, 2), &testJob{t: t, name: rand.Text()}
	for rank, machine := range []int{0, 1, 1} {
		j.enter = machines[machine].Enter
		j.startRank("stuck", append(testutil.Place(j.name, rank, 3), "HALYARD_ADDRESS="+machines[0].Host, "HALYARD_SECRET=not for anyone else")...)
	}
	j.firstLines()
	j.enter = machines[0].Enter
	j.signal(1, syscall.SIGSTOP)
	job := j.await("waiting suspended waiting")
	assert.Equal(t, []int{1}, job.WaitingFor)
	assert.Len(t, job.Ranks[1].Calls, 1, "its neighbour reads its log")
}
