//go:build cgo && cuda && maca

package soak

import (
	"crypto/rand"
	"encoding/json"
	"flag"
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
)

var (
	duration  = flag.Duration("duration", 0, "how long to go on, after one job for each kind of mishap")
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
	verified, jobs, failed := 0, map[mishap]int{}, map[mishap]int{}
	for start := time.Now(); len(heaps) < len(mishaps) || time.Since(start) < *duration; {
		p := newPlan(*firstSeed + uint64(len(heaps)))
		outcomes := runJob(t, p, &workers)
		heaps, residences = append(heaps, outcomes[0].Heap), append(residences, outcomes[0].Resident)
		if jobs[p.Mishap]++; slices.ContainsFunc(outcomes[:], func(o outcome) bool { return o.Failure != "" }) {
			require.True(t, p.Mishap.harmful(), "%+v failed: %+v", p, outcomes)
			failed[p.Mishap]++
		}
		for _, o := range outcomes {
			verified += o.Verified
		}
	}
	t.Logf("jobs by mishap: %v; of them ended by it: %v; %d MiB verified", jobs, failed, verified>>20)
	require.NotZero(t, verified)
	if len(heaps) >= enoughJobs {
		assert.Len(t, failed, 3, "each harmful mishap must have struck")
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
	if p.Mishap != kill {
		victim = int(p.Seed % ranks)
	}
	for i := range workers {
		if workers[i] == nil {
			workers[i] = startWorker(t)
		}
	}
	for i, w := range workers {
		require.NoError(t, json.NewEncoder(w.orders).Encode(order{p, name, (p.Victim + ranks + i - victim) % ranks}))
	}
	if p.Mishap == kill || p.Mishap == suspension {
		time.Sleep(p.After)
		workers[victim].signal(t, syscall.SIGSTOP)
		if p.Mishap == kill {
			workers[victim].end()
			workers[victim] = nil
		} else {
			time.Sleep(300 * time.Millisecond)
			workers[victim].signal(t, syscall.SIGCONT)
		}
	}
	deadline := time.Now().Add(hangAfter)
	for i, w := range workers {
		if w == nil {
			continue
		}
		require.NoError(t, w.pipe.SetReadDeadline(deadline))
		if err := w.outcomes.Decode(&outcomes[i]); err != nil {
			for _, w := range workers {
				w.showStacks()
			}
			t.Fatalf("%+v: a worker has failed or hangs: %v; so far %+v", p, err, outcomes)
		}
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
	w := &worker{Cmd: exec.Command(os.Args[0], "-test.run=^TestSoak$"), pipe: pipe, outcomes: json.NewDecoder(pipe)}
	w.Env, w.ExtraFiles = append(os.Environ(), workerVariable+"=1"), []*os.File{theirs}
	w.Stdout, w.Stderr, w.SysProcAttr = os.Stderr, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	w.orders, err = w.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, w.Start())
	t.Cleanup(w.end)
	require.NoError(t, theirs.Close())
	require.NoError(t, w.outcomes.Decode(new(outcome)), "it says when it is ready")
	return w
}

func (w *worker) signal(t *testing.T, signal syscall.Signal) {
	require.NoError(t, w.Process.Signal(signal))
}

func (w *worker) showStacks() {
	if w != nil {
		_, _ = w.Process.Signal(syscall.SIGQUIT), w.Wait() // it may have ended by itself
	}
}

func (w *worker) end() { _, _, _ = w.Process.Kill(), w.Wait(), w.pipe.Close() }
