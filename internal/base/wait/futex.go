package wait

import (
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The shared operations, which reach across processes and mappings.
const (
	futexWait = 0
	futexWake = 1
)

// Sleep blocks while the word holds seen, until a Wake or for at most limit. It
// may return early; callers look again.
func Sleep(word *atomic.Uint32, seen uint32, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	// Not RawSyscall: a thread blocked there holds up the garbage collector.
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(seen), uintptr(unsafe.Pointer(&timeout)), 0, 0)
}

// Wake ends every Sleep on the word, in any process.
func Wake(word *atomic.Uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, math.MaxInt32)
}

// LowWord returns the half of a counter that Sleep and Wake use.
func LowWord(counter *atomic.Uint64) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(counter)) // every supported CPU is little-endian
}

// Reached reports whether a counter has come to target, allowing for wrap-around
// as a device's wait does.
func Reached(counter, target uint64) bool { return int64(counter-target) >= 0 }
