package tcp

import (
	"cmp"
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
	socket      net.Conn
	control     syscall.RawConn
	in, out     direction
	interrupted atomic.Bool
}

func newPlainStream(socket net.Conn, control syscall.RawConn) *plainStream {
	p := &plainStream{socket: socket, control: control}
	p.in.start(unix.SYS_RECVFROM, unix.SYS_READV, unix.POLLIN)
	p.out.start(unix.SYS_SENDTO, unix.SYS_WRITEV, unix.POLLOUT)
	return p
}

func (p *plainStream) ReadSome(vector [][]byte) (n int, err error) {
	if packed := p.in.packing(vector); packed != nil {
		n, err = p.run(&p.in, [][]byte{packed})
		wait.Synchronize()
		transport.Scatter(vector, packed[:n])
	} else {
		n, err = p.run(&p.in, vector)
	}
	if n == 0 && err == nil && p.in.errno == 0 {
		return 0, io.EOF
	}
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
func (p *plainStream) HasData() bool { return p.control.Control(p.in.peek) != nil || p.in.found }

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
	for _, piece := range vector[:min(len(vector), transport.MaxVector)] {
		d.iovecs = append(d.iovecs, unix.Iovec{Base: unsafe.SliceData(piece), Len: uint64(len(piece))})
	}
	err := p.control.Control(d.move)
	clear(d.iovecs)
	d.iovecs = d.iovecs[:0]
	switch {
	case err == nil && d.errno == 0:
		return d.moved, nil
	case err == nil && (d.errno == unix.EAGAIN || d.errno == unix.EINTR):
		return 0, nil
	default:
		return 0, cmp.Or(err, sys.Error("the socket", d.errno))
	}
}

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
