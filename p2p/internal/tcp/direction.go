package tcp

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/simd/prefetch"
)

const (
	// maxPacked fits a core's own cache.
	maxPacked = 256 << 10
	// maxRawCall is the most that a call moves without telling Go's scheduler.
	maxRawCall = 8 << 10
)

// direction is the read or write side of a socket. Its callbacks are made once, since a closure is an allocation.
type direction struct {
	flatCall, vectorCall uintptr
	events               int16
	packed               []byte

	iovecs     []unix.Iovec
	moved      int
	errno      unix.Errno
	found      bool
	move, peek func(fd uintptr)
	ready      func(fd uintptr) bool
}

func (d *direction) start(flatCall, vectorCall uintptr, events int16) {
	d.flatCall, d.vectorCall = flatCall, vectorCall
	d.events = events
	d.move, d.ready = d.tryMove, d.isReady
	d.peek = func(fd uintptr) { d.found = d.isReady(fd) }
}

// packing returns a buffer to stand in for the start of the vector, if that has short
// pieces. The kernel would wait out each one's cache misses, where our own copy prefetches.
func (d *direction) packing(vector [][]byte) []byte {
	pieces, size := 0, 0
	for ; pieces < len(vector) && size < maxPacked; pieces++ {
		size += len(vector[pieces])
	}
	if pieces < 2 || size > pieces*prefetch.Longest {
		return nil
	}
	size = min(size, maxPacked)
	d.packed = slices.Grow(d.packed, size)
	return d.packed[:size]
}

func (d *direction) tryMove(fd uintptr) {
	var n uintptr
	if first := &d.iovecs[0]; len(d.iovecs) == 1 && first.Len <= maxRawCall {
		n, _, d.errno = unix.RawSyscall6(d.flatCall, fd, uintptr(unsafe.Pointer(first.Base)), uintptr(first.Len), unix.MSG_NOSIGNAL, 0, 0)
	} else {
		n, _, d.errno = unix.Syscall(d.vectorCall, fd, uintptr(unsafe.Pointer(first)), uintptr(len(d.iovecs)))
	}
	d.moved = int(n)
}

// isReady must ask: Go's poller tells only of what happens from now on. The call is
// not raw, because the first after a sleep must wake the runtime's monitor.
func (d *direction) isReady(fd uintptr) bool {
	poll, now := unix.PollFd{Fd: int32(fd), Events: d.events}, unix.Timespec{}
	n, _, _ := unix.Syscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return n != 0
}
