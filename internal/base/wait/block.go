package wait

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These sleeps hand the goroutine's processor to others at once. An ordinary system call keeps it
// for up to 20 ms, and in a rank with one core no other goroutine runs meanwhile, not even the waker.

// Descriptors sleeps until one of them is ready, or for at most limit. It may return early.
func Descriptors(polled []unix.PollFd, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	blockInPoll(unsafe.SliceData(polled), len(polled), &timeout)
}

//go:nosplit
//go:norace
func blockInPoll(first *unix.PollFd, count int, timeout *unix.Timespec) {
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(first)), uintptr(count), uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
	exitsyscall()
}

//go:nosplit
//go:norace
func blockInFutex(word unsafe.Pointer, expected uint32, timeout *unix.Timespec) {
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(word), futexWait, uintptr(expected), uintptr(unsafe.Pointer(timeout)), 0, 0)
	exitsyscall()
}

// Go keeps these two as they are (go.dev/issue/67401). The stack must not grow between them.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
