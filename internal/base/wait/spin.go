// Package wait is how Halyard waits: it spins briefly, gives way to other ranks,
// and then sleeps in the kernel, so that a busy rank is fast and an idle one is free.
package wait

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A wait looks this often before it first gives way: briefly if its last yield
	// found a taker for the core, which a yield longer than takenYield has.
	crowdedPauses = 20
	lonePauses    = 200
	takenYield    = 2 * time.Microsecond

	// A rank keeps giving way for rankPatience before it sleeps. On a busy hypervisor
	// a sleeping core can take milliseconds to wake; if its peers fell asleep in
	// that time, every later call would pay the same.
	rankPatience = 20 * time.Millisecond
	// pollPatience is the same for a wait that no other rank depends on.
	pollPatience = 200 * time.Microsecond

	// A yield longer than slowYield may have handed a whole time slice to a stranger,
	// from whom a sleeper gets the core back sooner. One alone may be the hypervisor's
	// doing, so yielding stops, for shyFor, only when they come close together.
	slowYield     = time.Millisecond
	slowYieldCost = 16
	shyAbove      = 2 * slowYieldCost
	shyFor        = 100 * time.Millisecond
)

var start = time.Now()

func now() time.Duration { return time.Since(start) }

// Policy says to whom waits give way. The wrong kind of yield costs a hundredfold.
type Policy struct {
	Goroutines bool // some peer runs in this process
	Processes  bool // some peer runs in another

	patience time.Duration
	crowded  atomic.Bool
	gaveWay  atomic.Bool
	distrust atomic.Int32 // each slow yield adds its cost, and each other takes 1 off
	shyUntil atomic.Int64
}

// Among sets the policy of one rank by where the others run.
func (p *Policy) Among(rank, ranks int, sameProcess func(rank int) bool) {
	p.patience = rankPatience
	for peer := range ranks {
		p.Goroutines = p.Goroutines || peer != rank && sameProcess(peer)
		p.Processes = p.Processes || !sameProcess(peer)
	}
}

// GaveWay reports whether a yield has found a taker for the core since it was last asked.
func (p *Policy) GaveWay() bool { return p.gaveWay.Load() && p.gaveWay.Swap(false) }

// Spinner is the part of one wait that comes before sleeping.
type Spinner struct {
	policy      *Policy
	spins       int
	began, last time.Duration
	spent       bool
}

// Spinner begins a wait.
func (p *Policy) Spinner() Spinner { return Spinner{policy: p} }

// Spin lets a moment pass. It returns false, at once, when it is time to sleep instead.
func (s *Spinner) Spin() bool {
	if s.spins < crowdedPauses || s.spins < lonePauses && s.began == 0 && !s.policy.crowded.Load() {
		s.spins++
		pause()
		return true
	}
	if !s.spent {
		s.spent = !s.yield()
	}
	return !s.spent
}

func (s *Spinner) yield() bool {
	if s.began == 0 {
		s.began = now()
		s.last = s.began
	}
	if s.last-s.began > max(s.policy.patience, pollPatience) || int64(s.last) < s.policy.shyUntil.Load() {
		return false
	}
	if s.policy.Goroutines {
		runtime.Gosched()
	}
	if s.policy.Processes {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
	}
	before := s.last
	s.last = now()
	s.policy.learn(s.last-before, s.last)
	return true
}

// learn takes in how long a yield lasted. Waits may race here; it is only a guess.
func (p *Policy) learn(took, now time.Duration) {
	if crowded := took > takenYield; crowded != p.crowded.Load() {
		p.crowded.Store(crowded)
	}
	if took > takenYield {
		p.gaveWay.Store(true)
	}
	switch distrust := p.distrust.Load(); {
	case took > slowYield && distrust+slowYieldCost > shyAbove:
		p.shyUntil.Store(int64(now + shyFor))
	case took > slowYield:
		p.distrust.Store(distrust + slowYieldCost)
	case distrust > 0:
		p.distrust.Store(distrust - 1)
	}
}

// MaxNap is the longest sleep, but for [Spinner.Nap]'s in a long wait. It bounds how late a wait
// notices what cannot wake it: the end of its context, a dead peer, or a store by a device.
const MaxNap = 25 * time.Millisecond

// idleNap is for a wait of seconds, whose wake-ups would otherwise take 1% of a virtual core.
const idleNap = 4 * MaxNap

// Nap returns how long to sleep when the writer may not wake us: a small part of
// the time waited so far. Call it only after Spin has returned false.
func (s *Spinner) Nap() time.Duration {
	return min(max((now()-s.began)/16, 20*time.Microsecond), idleNap)
}
