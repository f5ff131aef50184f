package tcp

import (
	"cmp"
	"io"
	"net"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/sys"
	"github.com/halyard/halyard/internal/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// maxVector is the most pieces that one system call takes.
const maxVector = 1024

// plain is a lane without TLS. The kernel copies straight between the socket and the pieces.
type plain struct {
	socket  net.Conn
	control syscall.RawConn
	in, out half
	// eager makes the reader poll a while before it sleeps, which saves a small frame
	// most of its latency. A large one is better off leaving the core to its sender.
	eager  bool
	policy wait.Policy
}

// half is one direction. Its callbacks are made once, since a closure is an allocation.
type half struct {
	call   uintptr
	events int16
	iovecs []unix.Iovec
	moved  int
	errno  unix.Errno
	move   func(fd uintptr) bool
	ready  func(fd uintptr) bool
}

func newPlain(socket net.Conn, control syscall.RawConn, eager bool) *plain {
	p := &plain{socket: socket, control: control, eager: eager, policy: wait.Policy{Processes: true}}
	p.in = half{call: unix.SYS_READV, events: unix.POLLIN, move: p.in.tryMove, ready: p.pollForData}
	p.out = half{call: unix.SYS_WRITEV, events: unix.POLLOUT, move: p.out.tryMove, ready: p.out.isReady}
	return p
}

func (p *plain) ReadSome(vector [][]byte) (int, error) {
	n, err := p.in.run(p.control.Read, vector)
	if n == 0 && err == nil && p.in.errno == 0 {
		return 0, io.EOF
	}
	return n, err
}

func (p *plain) WriteSome(vector [][]byte) (int, error) { return p.out.run(p.control.Write, vector) }

func (p *plain) AwaitData() error { return p.control.Read(p.in.ready) }

func (p *plain) AwaitRoom() error { return p.control.Write(p.out.ready) }

func (p *plain) interrupt() { transport.Expire(p.socket)() }

func (p *plain) close() { _ = p.socket.Close() }

func (h *half) run(with func(func(uintptr) bool) error, vector [][]byte) (int, error) {
	for _, piece := range vector[:min(len(vector), maxVector)] {
		h.iovecs = append(h.iovecs, unix.Iovec{Base: unsafe.SliceData(piece), Len: uint64(len(piece))})
	}
	err := with(h.move)
	clear(h.iovecs)
	h.iovecs = h.iovecs[:0]
	switch {
	case err == nil && h.errno == 0:
		return h.moved, nil
	case err == nil && (h.errno == unix.EAGAIN || h.errno == unix.EINTR):
		return 0, nil
	default:
		return 0, cmp.Or(err, sys.Error("the socket", h.errno))
	}
}

func (h *half) tryMove(fd uintptr) bool {
	n, _, errno := unix.Syscall(h.call, fd, uintptr(unsafe.Pointer(&h.iovecs[0])), uintptr(len(h.iovecs)))
	h.moved, h.errno = int(n), errno
	return true
}

// isReady must ask: Go's poller tells only of what happens from now on.
func (h *half) isReady(fd uintptr) bool {
	poll, now := unix.PollFd{Fd: int32(fd), Events: h.events}, unix.Timespec{}
	n, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return n != 0
}

func (p *plain) pollForData(fd uintptr) bool {
	for spinner := p.policy.Spinner(); !p.in.isReady(fd); runtime.Gosched() {
		if !p.eager || !spinner.Spin() {
			return false
		}
	}
	return true
}
