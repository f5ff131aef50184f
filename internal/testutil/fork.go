package testutil

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ForkSleeper forks a child that keeps every descriptor, and sleeps for a minute. The
// child has no runtime, so it may neither grow its stack nor be instrumented.
//
//go:nosplit
//go:norace
//go:nocheckptr
func ForkSleeper() (pid int, errno syscall.Errno) {
	minute := unix.Timespec{Sec: 60}
	child, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno == 0 && child == 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, 1, 0, 0, 0, 0, 0) // the test reads the output to its end
		_, _, _ = syscall.RawSyscall6(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&minute)), 0, 0, 0, 0, 0)
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
	return int(child), errno
}
