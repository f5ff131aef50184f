package halyard_test

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

var sweepSeed = flag.Uint64("seed", 1, "chooses the sampled kills")

// The steps that each process logs. A test holds these to be complete.
var (
	shrinkSteps   = []string{"begun", "attempt 1 members", "agreed", "formed", "set up", "voted", "attempt 1 result"}
	growSteps     = []string{"begun", "counted", "opened", "admitted", "entered", "formed", "set up", "voted", "result"}
	newcomerSteps = []string{"waiting", "admitted", "entered", "formed", "set up", "voted", "result"}
)

// A sweep shrinks 5 ranks, or grows 3 to 5.
const fullSize, sizeBeforeGrow = 5, 3

func stepsOf(change string, id int) []string {
	switch {
	case change == "shrink":
		return shrinkSteps
	case id < sizeBeforeGrow:
		return growSteps
	default:
		return newcomerSteps
	}
}

// platform is what the processes run on. They take its backends in turn.
type platform struct {
	backends  []string
	transport p2p.Transport
	env       []string
	wrapper   []string // the command that enters a machine
}

var onHost = platform{backends: []string{"host"}}

func (p platform) String() string {
	return strings.TrimSpace(strings.Join(p.backends, "+") + " " + string(p.transport))
}

// start returns a process that has yet to say that it has started.
func (p platform) start(t *testing.T, r role, env []string) *testutil.Process {
	r.Transport = p.transport
	own := []string{roleVariable + "=" + string(testutil.Must(json.Marshal(r))(t)), "HALYARD_BACKEND=" + p.backends[r.ID%len(p.backends)]}
	return testutil.Start(t, "role", slices.Concat(p.env, own, env), p.wrapper...)
}

func joining(name string) []string { return []string{"HALYARD_JOIN=1", "HALYARD_JOB=" + name} }

func expect(t *testing.T, line string, processes ...*testutil.Process) {
	t.Helper()
	for _, p := range processes {
		require.Equal(t, line, p.Line())
	}
}

func resume(processes ...*testutil.Process) {
	for _, p := range processes {
		p.Signal(syscall.SIGUSR1)
	}
}

// finish returns the report of a process, or nil if that was killed.
func finish(t *testing.T, p *testutil.Process) *report {
	t.Helper()
	output := p.Rest()
	if p.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL {
		return nil
	}
	r := new(report)
	require.NoError(t, json.Unmarshal([]byte(output), r), output)
	return r
}

// kill is the death of a process at one of its steps, which count from 1.
type kill struct {
	id, at int
	delay  time.Duration
}

// trial is one change of membership, and the deaths during it.
type trial struct {
	change string
	kills  []kill
}

func (c trial) String() string {
	var name strings.Builder
	name.WriteString(c.change)
	for _, k := range c.kills {
		fmt.Fprintf(&name, " %d@%d", k.id, k.at)
		if k.delay > 0 {
			fmt.Fprint(&name, "+", k.delay)
		}
	}
	return name.String()
}

// singleKills has each process die at each step, and once within the set-up.
func singleKills(change string, random *mathrand.Rand) (trials []trial) {
	for id := range fullSize {
		for i, step := range stepsOf(change, id) {
			trials = append(trials, trial{change, []kill{{id: id, at: i + 1}}})
			if step == "formed" {
				trials = append(trials, trial{change, []kill{{id, i + 1, time.Duration(1+random.IntN(100)) * 100 * time.Microsecond}}})
			}
		}
	}
	return trials
}

// doubleKills has each pair die at each pair of steps. In a Shrink, one may also die in the
// attempt that follows the other's death.
func doubleKills(change string) (trials []trial) {
	for a := range fullSize {
		for b := range fullSize {
			for i := range stepsOf(change, a) {
				for j := range stepsOf(change, b) {
					if a < b {
						trials = append(trials, trial{change, []kill{{id: a, at: i + 1}, {id: b, at: j + 1}}})
					}
					if a != b && change == "shrink" && shrinkSteps[i] == "set up" {
						trials = append(trials, trial{change, []kill{{id: a, at: i + 1}, {id: b, at: len(shrinkSteps) + j + 1}}})
					}
				}
			}
		}
	}
	return trials
}

func sample(random *mathrand.Rand, trials []trial, count int) []trial {
	random.Shuffle(len(trials), func(i, j int) { trials[i], trials[j] = trials[j], trials[i] })
	return trials[:min(count, len(trials))]
}

// inParallel runs a few subtests at a time, whatever the number of cores, since they mostly wait.
func inParallel[T fmt.Stringer](t *testing.T, cases []T, run func(*testing.T, T)) {
	var running sync.WaitGroup
	slots := make(chan struct{}, 4)
	for _, c := range cases {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(c.String(), func(t *testing.T) { run(t, c) })
		})
	}
	running.Wait()
}

// run requires one history and one membership on all survivors, and returns their reports by ID.
func (p platform) run(t *testing.T, c trial) []*report {
	name, size := rand.Text(), fullSize
	if c.change == "grow" {
		size = sizeBeforeGrow
	}
	roles := make([]role, fullSize+len(c.kills))
	for _, k := range c.kills {
		roles[k.id].At, roles[k.id].Delay = k.at, k.delay
	}
	var processes []*testutil.Process
	start := func() {
		id := len(processes)
		r, env := roles[id], joining(name)
		r.ID, r.GrowTo, r.Script = id, fullSize, []string{"settle"}
		if id < size {
			r.Script, env = []string{"pause", c.change, "settle"}, testutil.Place(name, id, size)
		}
		processes = append(processes, p.start(t, r, env))
	}
	for range fullSize {
		start()
	}
	expect(t, "started", processes...)
	expect(t, "paused", processes[:size]...)
	resume(processes[:size]...)
	failsAtOnce := slices.ContainsFunc(c.kills, func(k kill) bool { return k.id < size && k.at == 1 })
	for _, k := range c.kills {
		if k.id >= size && k.at == 1 && !failsAtOnce { // the job may never count a newcomer that dies as it waits
			require.Nil(t, finish(t, processes[k.id]))
			processes[k.id] = nil
			start()
			expect(t, "started", processes[len(processes)-1])
		}
	}

	reports := make([]*report, len(processes))
	var survivors []int
	var first *report
	for id, process := range processes {
		if process == nil {
			continue
		}
		if id >= size {
			process.Signal(syscall.SIGUSR2)
		}
		r := finish(t, process)
		reports[id] = r
		if r == nil {
			require.NotZero(t, roles[id].At, "process %d hangs", id)
			continue
		}
		if r.Error == "" {
			survivors = append(survivors, id)
		}
		if first == nil {
			first = r
		}
		switch {
		case id < size || r.Error == "":
			require.Empty(t, r.Error, "process %d", id)
			require.Equal(t, first.History, r.History, "process %d", id)
			require.Equal(t, first.Members, r.Members, "process %d", id)
			assert.Equal(t, slices.Index(r.Members, id), r.LocalRank)
		case r.History == nil: // it was never admitted
			require.Contains(t, r.Error, "context canceled")
		case reports[0] != nil:
			require.Equal(t, first.History[:1], r.History, "process %d", id)
		default: // the member that would have passed on the error has died
			require.Contains(t, first.History[0], "failed")
			require.True(t, r.Lost && r.Blamed >= 0 && (r.Blamed >= size || reports[r.Blamed] == nil), r.Error)
		}
	}
	assert.ElementsMatch(t, survivors, first.Members)
	if c.kills != nil {
		assert.Contains(t, reports, (*report)(nil), "nobody has died")
	}
	if strings.HasPrefix(first.History[0], "failed") {
		var blamed int
		testutil.Must(fmt.Sscanf(first.History[0], "failed: rank %d", &blamed))(t)
		assert.Contains(t, first.History[0], "died")
		assert.True(t, blamed >= size || reports[blamed] == nil, first.History[0])
	}
	return reports
}

func (p platform) sweep(t *testing.T, trials []trial) {
	t.Run(p.String(), func(t *testing.T) { inParallel(t, trials, func(t *testing.T, c trial) { p.run(t, c) }) })
}

func TestTheSweepKnowsEveryStep(t *testing.T) {
	for _, change := range []string{"shrink", "grow"} {
		for id, r := range onHost.run(t, trial{change: change}) {
			assert.Equal(t, stepsOf(change, id), r.Steps)
		}
	}
}

// make integration has the full sweep.
func TestKillsDuringAChangeLeaveOneMembership(t *testing.T) {
	random := mathrand.New(mathrand.NewPCG(*sweepSeed, 0))
	for _, p := range []platform{onHost, {backends: onHost.backends, transport: p2p.TCP}} {
		var trials []trial
		for _, change := range []string{"shrink", "grow"} {
			trials = slices.Concat(trials, sample(random, singleKills(change, random), 2), sample(random, doubleKills(change), 3))
		}
		p.sweep(t, trials)
	}
}
