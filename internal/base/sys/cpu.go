package sys

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// CurrentCPU returns the CPU that the caller has just run on, and its NUMA node.
func CurrentCPU() (cpu, node uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), uintptr(unsafe.Pointer(&node)), 0) // if it is refused, all are on 0
	return cpu, node
}
