package tcp

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/sys"
	"github.com/halyard/halyard/p2p/internal/prefetch"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// plain is a lane without TLS. The kernel copies straight between the socket and the pieces.
type plain struct {
	socket      net.Conn
	control     syscall.RawConn
	in, out     half
	interrupted atomic.Bool
}

// polled is the express lane. A reader that spins on the bulk lane would only take the
// core from its sender.
type polled struct{ *plain }

// SetPolled raises the socket's low-water mark. Reads that do not block ignore it, but a
// small frame then wakes no thread, which would cost its sender more than the write does.
func (p polled) SetPolled(polled bool) {
	mark := lowerMark
	if polled {
		mark = raiseMark
	}
	_ = p.control.Control(mark) // fails only if the socket is closed
}

func raiseMark(fd uintptr) {
	_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 16<<10)
}

func lowerMark(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1) }

// canPoll needs Linux 4.18, from which lowering the mark announces the data that it hid.
var canPoll = sync.OnceValue(func() bool {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name) // without a version, the answer is no
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major*100+minor >= 418
})

// half is one direction. Its callbacks are made once, since a closure is an allocation.
type half struct {
	call   uintptr
	events int16
	iovecs []unix.Iovec
	warm   int // pieces that the last call prefetched and did not reach
	moved  int
	errno  unix.Errno
	move   func(fd uintptr)
	ready  func(fd uintptr) bool
}

func newPlain(socket net.Conn, control syscall.RawConn) *plain {
	p := &plain{socket: socket, control: control}
	p.in = half{call: unix.SYS_READV, events: unix.POLLIN, move: p.in.tryMove, ready: p.in.isReady}
	p.out = half{call: unix.SYS_WRITEV, events: unix.POLLOUT, move: p.out.tryMove, ready: p.out.isReady}
	return p
}

func (p *plain) ReadSome(vector [][]byte) (int, error) {
	n, err := p.run(&p.in, vector)
	if n == 0 && err == nil && p.in.errno == 0 {
		return 0, io.EOF
	}
	return n, err
}

func (p *plain) WriteSome(vector [][]byte) (int, error) { return p.run(&p.out, vector) }

func (p *plain) AwaitData() error { return p.control.Read(p.in.ready) }

func (p *plain) AwaitRoom() error { return p.control.Write(p.out.ready) }

func (p *plain) interrupt() {
	p.interrupted.Store(true)
	transport.Expire(p.socket)()
}

func (p *plain) close() { _ = p.socket.Close() }

func (p *plain) run(h *half, vector [][]byte) (int, error) {
	if p.interrupted.Load() {
		return 0, net.ErrClosed
	}
	vector = vector[:min(len(vector), transport.MaxVector)]
	for i, piece := range vector {
		if i >= h.warm {
			prefetch.Bytes(piece)
		}
		h.iovecs = append(h.iovecs, unix.Iovec{Base: unsafe.SliceData(piece), Len: uint64(len(piece))})
	}
	err := p.control.Control(h.move)
	clear(h.iovecs)
	h.iovecs, h.warm = h.iovecs[:0], len(vector)
	for i, left := 0, h.moved; i < len(vector) && left > 0; i++ {
		h.warm, left = h.warm-1, left-len(vector[i])
	}
	switch {
	case err == nil && h.errno == 0:
		return h.moved, nil
	case err == nil && (h.errno == unix.EAGAIN || h.errno == unix.EINTR):
		return 0, nil
	default:
		return 0, cmp.Or(err, sys.Error("the socket", h.errno))
	}
}

func (h *half) tryMove(fd uintptr) {
	n, _, errno := unix.Syscall(h.call, fd, uintptr(unsafe.Pointer(&h.iovecs[0])), uintptr(len(h.iovecs)))
	h.moved, h.errno = int(n), errno
}

// isReady must ask: Go's poller tells only of what happens from now on.
func (h *half) isReady(fd uintptr) bool {
	poll, now := unix.PollFd{Fd: int32(fd), Events: h.events}, unix.Timespec{}
	n, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return n != 0
}
