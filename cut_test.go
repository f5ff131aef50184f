//go:build integration

package halyard_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
)

// cut takes machine 0 off the network, before a change or while one process is at a step of it.
type cut struct {
	change    string
	placement []int // each process's machine
	id, at    int
	// want are the processes that go on, or nil if that depends on how far the change had come.
	want []int
}

func (c cut) String() string { return fmt.Sprintf("%s %v %d@%d", c.change, c.placement, c.id, c.at) }

func (c cut) run(t *testing.T) {
	machines, name, size := testutil.Machines(t, slices.Max(c.placement)+1), rand.Text(), len(c.placement)
	if c.change == "grow" {
		size = sizeBeforeGrow
	}
	shared := []string{shortSilence, "HALYARD_SECRET=" + rand.Text(), "HALYARD_ADDRESS=" + machines[c.placement[0]].Host}
	processes := make([]*testutil.Process, len(c.placement))
	for id, machine := range c.placement {
		r, env := role{ID: id, GrowTo: fullSize, Script: []string{"settle"}, Pause: true}, joining(name)
		if id < size {
			r.Script, env = []string{"pause", c.change, "settle"}, testutil.Place(name, id, size)
		}
		if id == c.id {
			r.At = c.at
		}
		processes[id] = onMachine(machines[machine]).start(t, r, append(env, shared...))
	}
	expect(t, "started", processes...)
	expect(t, "paused", processes[:size]...)
	resumed := processes[:size]
	if c.at > 0 {
		resume(resumed...)
		resumed = processes[c.id : c.id+1]
		expect(t, "paused", resumed...)
	}
	machines[0].Cut()
	resume(resumed...)

	var wentOn []int
	var reports []*report
	for id, p := range processes {
		if id >= size {
			p.Signal(syscall.SIGUSR2)
		}
		r := finish(t, p)
		require.NotNil(t, r, "process %d hangs", id)
		reports = append(reports, r)
		if r.Error == "" {
			wentOn = append(wentOn, id)
		} else {
			assert.True(t, r.Lost, "process %d: %s", id, r.Error)
		}
	}
	for _, id := range wentOn {
		assert.ElementsMatch(t, wentOn, reports[id].Members, "process %d: %q", id, reports[id].History)
		assert.Equal(t, reports[wentOn[0]].History, reports[id].History)
		assert.Equal(t, c.placement[wentOn[0]] == 0, c.placement[id] == 0, "both sides go on")
	}
	if c.want != nil {
		assert.Equal(t, c.want, wentOn, "%+v", reports[c.want[0]])
	}
}

func TestClusterOneSideOfACutGoesOn(t *testing.T) {
	cuts := []cut{
		{change: "settle", placement: []int{1, 1, 2, 0, 0}, want: []int{0, 1, 2}},
		{change: "settle", placement: []int{0, 0, 1, 2, 2}, want: []int{2, 3, 4}},
		{change: "settle", placement: []int{1, 0, 0, 0, 2}, want: []int{1, 2, 3}},
		{change: "settle", placement: []int{0, 1, 1, 0}, want: []int{0, 3}},
		{change: "shrink", placement: []int{1, 0, 0, 2}, want: []int{0, 3}},
	}
	for i := range shrinkSteps {
		cuts = append(cuts,
			cut{"shrink", []int{0, 1, 0, 1, 2}, 2 * (i % 2), i + 1, []int{1, 3, 4}},
			cut{"shrink", []int{1, 1, 2, 0, 0}, 3 - 2*(i%2), i + 1, []int{0, 1, 2}})
	}
	for i := range growSteps {
		// Rank 0 and the newcomers are a majority of the new job, and the others of the old.
		cuts = append(cuts, cut{"grow", []int{0, 1, 1, 0, 0}, 2 * (i % 2), i + 1, nil})
	}
	for i := 1; i < len(newcomerSteps); i++ {
		cuts = append(cuts, cut{"grow", []int{1, 1, 2, 0, 0}, 3, i + 1, []int{0, 1, 2}})
	}
	inParallel(t, cuts, func(t *testing.T, c cut) { c.run(t) })
}

func TestClusterNewcomersFindAnyMember(t *testing.T) {
	machines, name := testutil.Machines(t, 4), rand.Text()
	secret := "HALYARD_SECRET=" + rand.Text()
	var processes []*testutil.Process
	for id := range 3 {
		r := role{ID: id, GrowTo: 5, Script: []string{"pause", "settle", "grow", "settle"}}
		processes = append(processes, onMachine(machines[id]).start(t, r, append(testutil.Place(name, id, 3), secret, shortSilence, "HALYARD_ADDRESS="+machines[0].Host)))
	}
	expect(t, "started", processes...)
	expect(t, "paused", processes...)
	machines[0].Cut()
	processes[0].Signal(syscall.SIGKILL)
	resume(processes[1:]...)
	for _, newcomer := range []struct {
		machine int
		env     []string
	}{
		{3, []string{"HALYARD_JOIN=1", "HALYARD_ADDRESS=" + machines[2].Host}},
		{3, append(joining(name), "HALYARD_ADDRESS="+machines[1].Host)},
		{2, joining(name)},
	} {
		p := onMachine(machines[newcomer.machine]).start(t, role{ID: len(processes), Script: []string{"settle"}}, append(newcomer.env, secret))
		expect(t, "started", p)
		processes = append(processes, p)
	}
	var localRanks []int
	for _, p := range processes[1:] {
		r := finish(t, p)
		require.Empty(t, r.Error)
		assert.Equal(t, []int{1, 2, 4}, r.Members[:3], "newcomers are numbered by the members that admit them")
		assert.ElementsMatch(t, []int{1, 2, 3, 4, 5}, r.Members)
		localRanks = append(localRanks, r.LocalRank)
	}
	assert.Equal(t, []int{0, 0, 1, 0, 1}, localRanks)
}

func onMachine(m *testutil.Machine) platform {
	p := onHost
	p.wrapper = m.Enter
	return p
}
