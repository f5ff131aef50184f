//go:build cgo && gpu

package soak

import (
	"math/rand/v2"
	"time"

	"github.com/halyard/halyard/p2p"
)

const ranks = 4

type fault string

const (
	nothing      fault = "nothing"
	kill         fault = "kill"
	suspension   fault = "suspension"
	cancellation fault = "cancellation"
	driverFault  fault = "driver fault"
	mismatch     fault = "mismatch"
	busy         fault = "busy rank"
	// After these the job shrinks, grows, and does its work again.
	crash fault = "crash"
	fork  fault = "crash behind a forked child"
	stall fault = "suspension beyond the limit"
)

var faultKinds = []fault{kill, suspension, cancellation, driverFault, nothing, mismatch, busy, crash, fork, stall}

// harmful says whether the job may fail for it.
func (m fault) harmful() bool { return m == kill || m == cancellation || m == driverFault }

// replaces says whether the victim is lost to a job that goes on.
func (m fault) replaces() bool { return m == crash || m == fork || m == stall }

func (m fault) silence() time.Duration {
	if m == busy || m == stall {
		return 2 * time.Second
	}
	return time.Hour // a death must be seen without it
}

// plan is one job. It follows from its seed, though where a fault lands also depends on timing.
type plan struct {
	Seed      uint64
	Backends  [ranks]string
	Transport p2p.Transport
	Fault     fault
	Victim    int
	// After is when the fault comes, and FailedCall which call of the driver it is.
	After      time.Duration
	FailedCall int
}

func newPlan(seed uint64) plan {
	random := rand.New(rand.NewPCG(seed, 0))
	return plan{
		Seed: seed,
		Backends: pick(random, [][ranks]string{
			{"host", "host", "host", "host"}, {"host", "host", "host", "host"},
			{"cuda", "cuda", "cuda", "cuda"}, {"maca", "maca", "maca", "maca"},
			{"cuda", "maca", "cuda", "host"}, {"host", "maca", "maca", "host"},
		}),
		Transport:  pick(random, []p2p.Transport{p2p.Auto, p2p.Auto, p2p.TCP}),
		Fault:      faultKinds[seed%uint64(len(faultKinds))],
		Victim:     random.IntN(ranks),
		After:      time.Duration(spread(random, 20)) * time.Microsecond,
		FailedCall: spread(random, 11),
	}
}

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

// spread returns a number from 1 to 2^bits, favouring the upper half of the magnitudes.
func spread(random *rand.Rand, bits int) int {
	return 1 + random.IntN(1<<max(random.IntN(bits+1), bits/2+random.IntN(bits/2+1)))
}

// order is what a worker is told, and outcome what it answers.
type order struct {
	plan
	Job  string
	Rank int
	// Joins makes the worker the replacement of the victim, whose Rank it is given.
	Joins bool
}

type outcome struct {
	Failure  string
	Verified int // bytes
	// Child is the process that the worker has forked, just before its death.
	Child int
	// Blocked counts the threads that are left in a blocking set-up.
	Blocked int
	// Heap and Resident are the worker's private bytes afterwards.
	Heap, Resident int
}
