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

// polledStream is the express lane. A reader that spins on the bulk lane would only take the
// core from its sender.
type polledStream struct{ *plainStream }

// SetPolled raises the socket's low-water mark. Reads that do not block ignore it, but a
// small frame then wakes no thread, which would cost its sender more than the write does.
func (p polledStream) SetPolled(polled bool) {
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

func newPlainStream(socket net.Conn, control syscall.RawConn) *plainStream {
	p := &plainStream{socket: socket, control: control}
	p.in.start(unix.SYS_RECVFROM, unix.SYS_READV, unix.POLLIN)
	p.out.start(unix.SYS_SENDTO, unix.SYS_WRITEV, unix.POLLOUT)
	return p
}

func (p *plainStream) ReadSome(vector [][]byte) (n int, err error) {
	if packed := p.in.packing(vector); packed != nil {
		n, err = p.run(&p.in, [][]byte{packed})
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
