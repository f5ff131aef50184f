package tcp

import (
	"io"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/simd/prefetch"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// plainStream is a lane without TLS. The kernel copies straight between the socket and long pieces.
type plainStream struct {
	socket  net.Conn
	control syscall.RawConn
	// fd saves a poll three nested calls, whose returns are all mispredicted after a system call.
	// It cannot be stale, since close comes after the last read or write.
	fd          uintptr
	in, out     direction
	interrupted atomic.Bool
}

func newPlainStream(socket net.Conn, control syscall.RawConn) *plainStream {
	p := &plainStream{socket: socket, control: control}
	_ = control.Control(func(fd uintptr) { p.fd = fd }) // the socket is open
	p.in.start(unix.SYS_RECVFROM, unix.SYS_READV, unix.POLLIN)
	p.out.start(unix.SYS_SENDTO, unix.SYS_WRITEV, unix.POLLOUT)
	return p
}

func (p *plainStream) ReadSome(vector [][]byte) (int, error) {
	packed := p.in.packing(vector)
	if packed == nil {
		return p.run(&p.in, vector)
	}
	n, err := p.run(&p.in, [][]byte{packed})
	wait.Synchronize()
	transport.Scatter(vector, packed[:n])
	return n, err
}

func (p *plainStream) WriteSome(vector [][]byte) (int, error) {
	if packed := p.out.packing(vector); packed != nil {
		transport.Gather(packed, vector)
		wait.Synchronize()
		return p.run(&p.out, [][]byte{packed})
	}
	return p.run(&p.out, vector)
}

// HasData implements transport.Peekable.
func (p *plainStream) HasData() bool { return p.in.isReady(p.fd) }

func (p *plainStream) AwaitData() error { return p.control.Read(p.in.ready) }

func (p *plainStream) AwaitRoom() error { return p.control.Write(p.out.ready) }

func (p *plainStream) closeRead() { closeRead(p.socket) }

func (p *plainStream) interrupt() {
	p.interrupted.Store(true)
	netconn.Expire(p.socket)()
}

func (p *plainStream) close() {
	_ = p.socket.Close()
	p.in.packed, p.out.packed = nil, nil // a lost peer may be kept for long
}

func (p *plainStream) run(d *direction, vector [][]byte) (int, error) {
	if p.interrupted.Load() {
		return 0, net.ErrClosed
	}
	var n uintptr
	var errno unix.Errno
	if first := vector[0]; len(vector) == 1 && len(first) <= maxRawCall {
		n, _, errno = syscall.RawSyscall6(d.flatCall, p.fd, uintptr(unsafe.Pointer(unsafe.SliceData(first))), uintptr(len(first)), unix.MSG_NOSIGNAL, 0, 0)
	} else {
		n, errno = d.moveVector(p.fd, vector)
	}
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return 0, nil
	case errno != 0:
		return 0, sys.Error("the socket", errno)
	case n == 0 && d == &p.in:
		return 0, io.EOF
	default:
		return int(n), nil
	}
}

const (
	// maxPacked fits a core's own cache.
	maxPacked = 256 << 10
	// maxRawCall is the most that a call moves without telling Go's scheduler.
	maxRawCall = 8 << 10
)

// direction is the read or write side of a socket.
type direction struct {
	flatCall, vectorCall uintptr
	events               int16
	packed               []byte
	iovecs               []unix.Iovec
	ready                func(fd uintptr) bool // made once, since a closure is an allocation
}

func (d *direction) start(flatCall, vectorCall uintptr, events int16) {
	d.flatCall, d.vectorCall = flatCall, vectorCall
	d.events, d.ready = events, d.isReady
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

func (d *direction) moveVector(fd uintptr, vector [][]byte) (n uintptr, errno unix.Errno) {
	for _, piece := range vector[:min(len(vector), transport.MaxVector)] {
		d.iovecs = append(d.iovecs, unix.Iovec{Base: unsafe.SliceData(piece), Len: uint64(len(piece))})
	}
	n, _, errno = unix.Syscall(d.vectorCall, fd, uintptr(unsafe.Pointer(&d.iovecs[0])), uintptr(len(d.iovecs)))
	clear(d.iovecs)
	d.iovecs = d.iovecs[:0]
	return n, errno
}

// isReady must ask: Go's poller tells only of what happens from now on. The call is
// not raw, because the first after a sleep must wake the runtime's monitor.
func (d *direction) isReady(fd uintptr) bool {
	poll, now := unix.PollFd{Fd: int32(fd), Events: d.events}, unix.Timespec{}
	n, _, _ := unix.Syscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return n != 0
}
