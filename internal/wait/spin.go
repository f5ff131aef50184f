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
	// pauses is how often a wait looks before it gives way for the first time.
	pauses = 20
	// yieldFor is how long it keeps giving way. Waking from a sleep costs tens of microseconds.
	yieldFor = 200 * time.Microsecond
	// A yield longer than slowYield handed the core to a stranger for a whole time
	// slice. A sleeper gets it back sooner, so yielding then stops for shyFor.
	slowYield = time.Millisecond
	shyFor    = 100 * time.Millisecond
)

var start = time.Now()

func now() time.Duration { return time.Since(start) }

// Policy says to whom waits give way. The wrong kind of yield costs a hundredfold.
type Policy struct {
	Goroutines bool // some peer runs in this process
	Processes  bool // some peer runs in another

	shyUntil atomic.Int64
}

// Among sets the policy of one rank by where the others run.
func (p *Policy) Among(rank, ranks int, sameProcess func(rank int) bool) {
	for peer := range ranks {
		p.Goroutines = p.Goroutines || peer != rank && sameProcess(peer)
		p.Processes = p.Processes || !sameProcess(peer)
	}
}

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
	if s.spins < pauses {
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
	if s.last-s.began > yieldFor || int64(s.last) < s.policy.shyUntil.Load() {
		return false
	}
	if s.policy.Goroutines {
		runtime.Gosched()
	}
	if s.policy.Processes {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
	}
	before := s.last
	if s.last = now(); s.last-before > slowYield {
		s.policy.shyUntil.Store(int64(s.last + shyFor))
	}
	return true
}

// MaxNap is the longest sleep. It bounds how late a wait notices what cannot wake
// it: the end of its context, a dead peer, or a store by a device.
const MaxNap = 25 * time.Millisecond

// Nap returns how long to sleep when the writer may not wake us: a small part of
// the time waited so far. Call it only after Spin has returned false.
func (s *Spinner) Nap() time.Duration {
	return min(max((now()-s.began)/16, 20*time.Microsecond), MaxNap)
}
