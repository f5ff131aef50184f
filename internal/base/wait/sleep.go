package wait

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The shared futex operations. They match a word of shared memory through any mapping in any
// process, and a word of private memory only within its own process.
const (
	futexWait = 0
	futexWake = 1
)

// MinSleep is raised by tests, in nanoseconds, so that a missing wake-up hangs and is not hidden by a timeout.
var MinSleep atomic.Int64

// Reached reports whether a counter has come to target, allowing for wrap-around
// as a device's wait does.
func Reached(counter, target uint64) bool { return int64(counter-target) >= 0 }

// sleep blocks until a Wake or for at most limit, unless the word has reached target. It may
// return early. The futex is the word's low half, since every supported CPU is little-endian.
func sleep(word *atomic.Uint64, target uint64, limit time.Duration) {
	if seen := word.Load(); !Reached(seen, target) {
		timeout := unix.NsecToTimespec(max(int64(limit), MinSleep.Load()))
		blockInFutex(unsafe.Pointer(word), uint32(seen), &timeout)
	}
}

// Wake ends every sleep on the word, with a system call. It is for a writer that has no count of sleepers.
func Wake(word *atomic.Uint64) {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, math.MaxInt32)
}

// Sleepers counts who sleeps on a set of words, so that writers make no system call while
// nobody does. It may lie in shared memory. A sleeper raises the count and then reads the word;
// a writer changes the word and then reads the count. So one of them sees the other.
type Sleepers struct{ atomic.Int32 }

// Sleep blocks until a wake-up or for at most limit, unless the word has reached target. It may return early.
func (s *Sleepers) Sleep(word *atomic.Uint64, target uint64, limit time.Duration) {
	s.Add(1)
	defer s.Add(-1)
	sleep(word, target, limit)
}

// Wake follows a change of the word.
func (s *Sleepers) Wake(word *atomic.Uint64) {
	if s.Load() != 0 {
		Wake(word)
	}
}

// Counter is a growing word with its own Sleepers. It may lie in shared memory.
type Counter struct {
	value    atomic.Uint64
	sleepers Sleepers
}

// Load returns the number.
func (c *Counter) Load() uint64 { return c.value.Load() }

// Increment adds one and wakes the sleepers.
func (c *Counter) Increment() {
	c.value.Add(1)
	c.sleepers.Wake(&c.value)
}

// Sleep is [Sleepers.Sleep] on the number.
func (c *Counter) Sleep(target uint64, limit time.Duration) {
	c.sleepers.Sleep(&c.value, target, limit)
}

// signals counts the sleepers on words of the user's memory, which have no room for a count beside
// them. It is per process, because a stream or any engine may wait on a word that another engine serves.
var signals = struct {
	sleepers Sleepers
	mu       sync.Mutex // orders changes of sleepers with those of flags; a leaf lock
	flags    map[*AwakeFlag]struct{}
}{flags: map[*AwakeFlag]struct{}{}}

// SleepOnSignal is [Sleepers.Sleep] for a word of the user's memory.
func SleepOnSignal(word *atomic.Uint64, target uint64, limit time.Duration) {
	countSignalSleeper(1)
	defer countSignalSleeper(-1)
	sleep(word, target, limit)
}

func countSignalSleeper(delta int32) {
	signals.mu.Lock()
	defer signals.mu.Unlock()
	if count := signals.sleepers.Add(delta); count == 0 || count == delta {
		for flag := range signals.flags {
			flag.awake.Store(count == 0)
		}
	}
}

// WakeSignal follows a change of such a word, for its sleepers in this process.
func WakeSignal(word *atomic.Uint64) { signals.sleepers.Wake(word) }

// AwakeFlag lies in shared memory, and tells a peer that nobody in this process is in
// [SleepOnSignal]. A flag that is not published stays zero, which asks for every wake-up.
type AwakeFlag struct{ awake atomic.Bool }

// Publish keeps the flag up to date until Withdraw, which must come before it is unmapped.
func (f *AwakeFlag) Publish() {
	signals.mu.Lock()
	defer signals.mu.Unlock()
	signals.flags[f] = struct{}{}
	f.awake.Store(signals.sleepers.Load() == 0)
}

// Withdraw undoes Publish, if that was called.
func (f *AwakeFlag) Withdraw() {
	signals.mu.Lock()
	defer signals.mu.Unlock()
	delete(signals.flags, f)
	f.awake.Store(false)
}

// Wake is [WakeSignal] for the sleepers in the process that owns the flag.
func (f *AwakeFlag) Wake(word *atomic.Uint64) {
	if !f.awake.Load() {
		Wake(word)
	}
}
