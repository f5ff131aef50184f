// Package wait is how Halyard waits: it spins briefly, yields to other ranks,
// and then sleeps in the kernel, so that a busy rank is fast and an idle one is free.
package wait

import (
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A wait polls this often before it first yields: briefly if the core is contended,
	// which a yield longer than contendedYield shows.
	contendedPauses = 20
	idlePauses      = 200
	idleCalls       = 40
	contendedYield  = 2 * time.Microsecond

	// A rank keeps yielding for rankYieldTime before it sleeps. On a busy hypervisor
	// a sleeping core can take milliseconds to wake; if its peers fell asleep in
	// that time, every later call would pay the same.
	rankYieldTime = 20 * time.Millisecond
	// pollYieldTime is the same for a wait that no other rank depends on.
	pollYieldTime = 200 * time.Microsecond

	// A yield longer than slowYield means that an unrelated process took the core,
	// which a futex wake-up preempts sooner. One alone may be the hypervisor's
	// doing, so yielding stops, for noYieldFor, only when they come close together.
	slowYield     = time.Millisecond
	slowYieldCost = 16
	noYieldAbove  = 2 * slowYieldCost
	noYieldFor    = 100 * time.Millisecond
)

var start = time.Now()

func now() time.Duration { return time.Since(start) }

// Policy says to whom waits yield. The wrong kind of yield costs a hundredfold.
type Policy struct {
	Goroutines bool // some peer runs in this process
	Processes  bool // some peer runs in another
	// YieldTime is how long a wait yields before it sleeps, if that is more than the default.
	YieldTime time.Duration

	contended    atomic.Bool
	wasContended atomic.Bool
	slowScore    atomic.Int32 // each slow yield adds its cost, and each other takes 1 off
	noYieldUntil atomic.Int64
}

// Among sets the policy of one rank by where the others run.
func (p *Policy) Among(rank, ranks int, sameProcess func(rank int) bool) {
	p.YieldTime = rankYieldTime
	for peer := range ranks {
		p.Goroutines = p.Goroutines || peer != rank && sameProcess(peer)
		p.Processes = p.Processes || !sameProcess(peer)
	}
}

// Contended reports whether a yield has run another thread since it was last asked.
func (p *Policy) Contended() bool { return p.wasContended.Load() && p.wasContended.Swap(false) }

// Watch is the first microseconds of a wait for a counter, unless the core is contended. It reports
// whether that has reached the target.
func (p *Policy) Watch(counter *atomic.Uint64, target uint64) bool {
	if p.contended.Load() {
		return Reached(counter.Load(), target)
	}
	return Briefly(counter, target)
}

// Briefly is [Policy.Watch] on any core. Its loop has nothing else in it.
func Briefly(counter *atomic.Uint64, target uint64) bool {
	for pauses := idlePauses; !Reached(counter.Load(), target); pauses-- {
		if pauses == 0 {
			return false
		}
		pause()
	}
	return true
}

// IsContended reports whether the latest yield has run another thread.
func (p *Policy) IsContended() bool { return p.contended.Load() }

// YieldUntimed is for a wait that knows that a peer needs its core. After a switch every branch is
// mispredicted, so reading the clock would show. It does nothing while yields have been slow.
func (p *Policy) YieldUntimed() {
	if p.slowScore.Load() == 0 {
		p.wasContended.Store(true)
		yieldCore()
	}
}

func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Spinner is the part of one wait that comes before sleeping.
type Spinner struct {
	policy      *Policy
	spins       int
	began, last time.Duration
	spent       bool
}

// Spinner begins a wait.
func (p *Policy) Spinner() Spinner { return Spinner{policy: p} }

// Yielder begins a wait that has done its pausing.
func (p *Policy) Yielder() Spinner { return Spinner{policy: p, spins: idlePauses} }

// Spin pauses or yields. It returns false, at once, when it is time to sleep instead.
func (s *Spinner) Spin() bool {
	if s.spins < contendedPauses || s.spins < idlePauses && s.began == 0 && !s.policy.contended.Load() {
		s.spins++
		pause()
		return true
	}
	if !s.spent {
		s.spent = !s.yield()
	}
	return !s.spent
}

// SpinAfterCall is Spin for a wait whose every look is a system call, which is pause enough.
func (s *Spinner) SpinAfterCall() bool {
	if s.spins < idleCalls && s.began == 0 && !s.policy.contended.Load() {
		s.spins++
		return true
	}
	if !s.spent {
		s.spent = !s.yield()
	}
	return !s.spent
}

// Yielded reports whether the wait has gone beyond its first few microseconds.
func (s *Spinner) Yielded() bool { return s.began != 0 }

// Waited returns how long the wait has yielded. It reads no clock.
func (s *Spinner) Waited() time.Duration { return s.last - s.began }

func (s *Spinner) yield() bool {
	if s.began == 0 {
		s.began = now()
		s.last = s.began
	}
	if s.last-s.began > max(s.policy.YieldTime, pollYieldTime) || int64(s.last) < s.policy.noYieldUntil.Load() {
		return false
	}
	if s.policy.Goroutines {
		ShareThread()
	}
	if s.policy.Processes {
		yieldCore()
	}
	before := s.last
	s.last = now()
	s.policy.learn(s.last-before, s.last)
	return true
}

// foreignCallers is set in a C library. There a caller is tied to its thread, and
// handing that to other goroutines takes two switches of threads.
var foreignCallers = isSharedLibrary()

// With one thread for Go, nothing else would run.
var sharesThreads = !foreignCallers || runtime.GOMAXPROCS(0) == 1

// HasForeignCallers reports whether this is a C library.
func HasForeignCallers() bool { return foreignCallers }

func isSharedLibrary() bool {
	info, known := debug.ReadBuildInfo()
	return known && slices.Contains(info.Settings, debug.BuildSetting{Key: "-buildmode", Value: "c-shared"})
}

// ShareThread lets other goroutines run in a spin, which ends in a sleep anyway.
func ShareThread() {
	if sharesThreads {
		runtime.Gosched()
	}
}

// learn records how long a yield lasted. Waits may race here; it is only a guess.
func (p *Policy) learn(took, now time.Duration) {
	if contended := took > contendedYield; contended != p.contended.Load() {
		p.contended.Store(contended)
	}
	if took > contendedYield {
		p.wasContended.Store(true)
	}
	switch slowScore := p.slowScore.Load(); {
	case took > slowYield && slowScore+slowYieldCost > noYieldAbove:
		p.noYieldUntil.Store(int64(now + noYieldFor))
	case took > slowYield:
		p.slowScore.Store(slowScore + slowYieldCost)
	case slowScore > 0:
		p.slowScore.Store(slowScore - 1)
	}
}

// MaxSleep bounds one sleep, except in a wait of seconds. So it bounds how late a wait
// notices what cannot wake it: the end of its context, a dead peer, or a store by a device.
const MaxSleep = 25 * time.Millisecond

// IdleSleep is for a wait of seconds, whose wake-ups would otherwise take 1% of a virtual core.
// It is short enough for Ctrl-C to end a wait within 100 ms.
const IdleSleep = 3 * MaxSleep

// SleepTime returns how long to sleep when the writer may not wake us: a small part of
// the time waited so far. Call it only after Spin has returned false.
func (s *Spinner) SleepTime() time.Duration {
	return min(max((now()-s.began)/16, 20*time.Microsecond), IdleSleep)
}

// pause tells the core that this is a spin loop.
func pause()
