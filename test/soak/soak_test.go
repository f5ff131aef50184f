//go:build cgo && gpu

package soak

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/subprocess"
)

var (
	duration  = flag.Duration("duration", 0, "how long to go on, after one job for each kind of fault")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first job; each further one takes the next")
)

const (
	hangAfter      = time.Minute
	workerVariable = "HALYARD_TEST_SOAKER"
	// Memory is judged between the second and the last quarter of at least so many jobs.
	enoughJobs                = 100
	heapSlack, residenceSlack = 512 << 10, 16 << 20
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

func TestSoak(t *testing.T) {
	if os.Getenv(workerVariable) != "" {
		serve(t)
		return
	}
	require.NoError(t, sim.Install())
	var workers [ranks]*worker // the first is never killed, so that it can show growth
	var heaps, residences []int
	verified, blocked := 0, 0
	jobs := map[fault]int{}
	failed := map[fault]int{}
	for start := time.Now(); len(heaps) < len(faultKinds) || time.Since(start) < *duration; {
		p := newPlan(*firstSeed + uint64(len(heaps)))
		outcomes := runJob(t, p, &workers)
		heaps, residences = append(heaps, outcomes[0].Heap), append(residences, outcomes[0].Resident)
		jobs[p.Fault]++
		if slices.ContainsFunc(outcomes[:], func(o outcome) bool { return o.Failure != "" }) {
			require.True(t, p.Fault.harmful(), "%+v failed: %+v", p, outcomes)
			failed[p.Fault]++
		}
		for _, o := range outcomes {
			verified += o.Verified
			blocked = max(blocked, o.Blocked)
		}
	}
	t.Logf("jobs by fault: %v; of them ended by it: %v; %d MiB verified; at most %d blocked set-ups in a worker", jobs, failed, verified>>20, blocked)
	require.NotZero(t, verified)
	if len(heaps) >= enoughJobs {
		assert.Len(t, failed, 3, "each harmful fault must have struck")
		assertSteady(t, "heap", heaps, heapSlack)
		assertSteady(t, "private resident memory", residences, residenceSlack)
	}
}

// assertSteady compares the least of each stretch, which leaves out what is only cached for a while.
func assertSteady(t *testing.T, what string, sizes []int, slack int) {
	quarter := len(sizes) / 4
	early, late := slices.Min(sizes[quarter:2*quarter]), slices.Min(sizes[3*quarter:])
	t.Logf("%s: from %s to %s", what, format.Size(early), format.Size(late))
	assert.Less(t, late, early+slack, what)
}

// runJob returns the outcomes by worker.
func runJob(t *testing.T, p plan, workers *[ranks]*worker) (outcomes [ranks]outcome) {
	name, victim := rand.Text(), int(p.Seed%(ranks-1))+1
	if p.Fault != kill && !p.Fault.replaces() {
		victim = int(p.Seed % ranks)
	}
	for i := range workers {
		if workers[i] == nil {
			workers[i] = startWorker(t)
		}
	}
	for i, w := range workers {
		require.NoError(t, json.NewEncoder(w.orders).Encode(order{plan: p, Job: name, Rank: (p.Victim + ranks + i - victim) % ranks}))
	}
	lost := workers[victim]
	if p.Fault.replaces() {
		workers[victim] = startWorker(t)
		require.NoError(t, json.NewEncoder(workers[victim].orders).Encode(order{plan: p, Job: name, Rank: p.Victim, Joins: true}))
		defer lost.end()
	}
	if p.Fault == fork {
		var last outcome
		require.NoError(t, lost.await(&last), "%+v", p)
		require.Positive(t, last.Child)
		child := testutil.Must(os.FindProcess(last.Child))(t)
		defer func() {
			assert.NoError(t, errors.Join(child.Kill(), child.Release()), "the child must outlast the job")
		}()
	}
	for i, w := range workers {
		if p.Fault.replaces() && i != victim {
			require.NoError(t, w.await(new(outcome)), "%+v: it says when it has seen the loss", p)
		}
	}
	if p.Fault == stall {
		lost.signal(t, syscall.SIGCONT)
	}
	if p.Fault == kill || p.Fault == suspension {
		time.Sleep(p.After)
		workers[victim].signal(t, syscall.SIGSTOP)
		if p.Fault == kill {
			workers[victim].end()
			workers[victim] = nil
		} else {
			time.Sleep(300 * time.Millisecond)
			workers[victim].signal(t, syscall.SIGCONT)
		}
	}
	for i, w := range workers {
		if w == nil {
			continue
		}
		if err := w.await(&outcomes[i]); err != nil {
			for _, w := range workers {
				w.showStacks()
			}
			t.Fatalf("%+v: a worker has failed or hangs: %v; so far %+v", p, err, outcomes)
		}
	}
	if p.Fault == stall {
		var last outcome
		require.NoError(t, lost.await(&last), "%+v", p)
		require.Contains(t, last.Failure, fmt.Sprintf("rank %d: has been silent", p.Victim), "%+v", p)
	}
	return outcomes
}

// worker is this test in another process, which is one rank of job after job.
type worker struct {
	*exec.Cmd
	orders   io.Writer
	pipe     *os.File
	outcomes *json.Decoder
}

func startWorker(t *testing.T) *worker {
	pipe, theirs, err := os.Pipe()
	require.NoError(t, err)
	cmd := subprocess.Command(context.Background(), nil, []string{"-test.run=^TestSoak$"}, workerVariable+"=1")
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	cmd.ExtraFiles = []*os.File{theirs}
	w := &worker{Cmd: cmd, pipe: pipe, outcomes: json.NewDecoder(pipe)}
	w.orders, err = w.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, w.Start())
	t.Cleanup(w.end)
	require.NoError(t, theirs.Close())
	require.NoError(t, w.outcomes.Decode(new(outcome)), "it says when it is ready")
	return w
}

func (w *worker) await(o *outcome) error {
	if err := w.pipe.SetReadDeadline(time.Now().Add(hangAfter)); err != nil {
		return err
	}
	return w.outcomes.Decode(o)
}

func (w *worker) signal(t *testing.T, signal syscall.Signal) {
	require.NoError(t, w.Process.Signal(signal))
}

func (w *worker) showStacks() {
	if w != nil {
		_, _ = w.Process.Signal(syscall.SIGQUIT), w.Wait() // it may have ended by itself
	}
}

func (w *worker) end() {
	_ = w.Process.Kill()
	_ = w.Wait()
	_ = w.pipe.Close()
}
