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
	// maxBrief is the most that a call moves without telling Go's scheduler.
	maxBrief = 8 << 10
)

// half is one direction of a socket. Its callbacks are made once, since a closure is an allocation.
type half struct {
	flatCall, vectorCall uintptr
	events               int16
	packed               []byte

	iovecs     []unix.Iovec
	moved      int
	errno      unix.Errno
	found      bool
	move, look func(fd uintptr)
	ready      func(fd uintptr) bool
}

func (h *half) start(flatCall, vectorCall uintptr, events int16) {
	h.flatCall, h.vectorCall, h.events, h.move, h.ready = flatCall, vectorCall, events, h.tryMove, h.isReady
	h.look = func(fd uintptr) { h.found = h.isReady(fd) }
}

// packing returns a buffer to stand in for the start of the vector, if that has short
// pieces. The kernel would wait out each one's cache misses, where our own copy looks ahead.
func (h *half) packing(vector [][]byte) []byte {
	pieces, size := 0, 0
	for ; pieces < len(vector) && size < maxPacked; pieces++ {
		size += len(vector[pieces])
	}
	if pieces < 2 || size > pieces*prefetch.Longest {
		return nil
	}
	size = min(size, maxPacked)
	h.packed = slices.Grow(h.packed, size)
	return h.packed[:size]
}

func (h *half) tryMove(fd uintptr) {
	var n uintptr
	if first := &h.iovecs[0]; len(h.iovecs) == 1 && first.Len <= maxBrief {
		n, _, h.errno = unix.RawSyscall6(h.flatCall, fd, uintptr(unsafe.Pointer(first.Base)), uintptr(first.Len), unix.MSG_NOSIGNAL, 0, 0)
	} else {
		n, _, h.errno = unix.Syscall(h.vectorCall, fd, uintptr(unsafe.Pointer(first)), uintptr(len(h.iovecs)))
	}
	h.moved = int(n)
}

// isReady must ask: Go's poller tells only of what happens from now on. The call is
// not raw, because the first after a sleep must wake the runtime's monitor.
func (h *half) isReady(fd uintptr) bool {
	poll, now := unix.PollFd{Fd: int32(fd), Events: h.events}, unix.Timespec{}
	n, _, _ := unix.Syscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return n != 0
}
