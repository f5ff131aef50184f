package network

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p"
)

const (
	// longestCall bounds a system call, during which Go cannot preempt the goroutine. Telling
	// the scheduler of the call would have it wake another thread.
	longestCall = 1 << 20
	// longestPiece is what is reduced at a time, while it is in the core's own cache.
	longestPiece = 256 << 10
	// longestCopied is the most data that is copied to share a call with its header.
	longestCopied = 4 << 10
)

var errHungUp = errs.New(errs.ErrPeerLost, "has died or disconnected")

// socket is a channel over TCP.
type socket struct {
	turns
	*sockets
	peer    int
	channel Channel
	noted   bool
}

// fd returns -1 until there is a connection.
func (s *socket) fd(outgoing bool) int {
	return int(s.endFor(s.peer, s.channel, outgoing).fd.Load()) - 1
}

func (s *socket) isConnected(outgoing bool) bool { return s.fd(outgoing) >= 0 }

func (s *socket) advance(o *operation) (bool, error) {
	fd := s.fd(o.Outgoing)
	switch {
	case fd < 0:
		return false, s.awaitConnection(o.Outgoing)
	case !s.noted:
		s.noted = true
		s.network.noteUse(p2p.TCP)
		if s.buffer == nil {
			s.buffer = make([]byte, longestPiece)
		}
	}
	if o.Outgoing {
		return s.send(fd, o)
	}
	return s.receive(fd, o)
}

// awaitConnection asks about the peer first, since it may connect, send and go.
func (s *socket) awaitConnection(outgoing bool) error {
	lost := s.network.config.Lost(s.peer)
	if lost != nil && !s.endFor(s.peer, s.channel, outgoing).connecting.Load() && !s.isConnected(outgoing) {
		return lost
	}
	return s.connect(s.peer, s.channel, outgoing)
}

func (s *socket) send(fd int, o *operation) (bool, error) {
	data := o.rest()[:min(o.left(), longestCall)]
	if o.headerLeft > 0 {
		o.putHeader(s.buffer)
	}
	header := s.buffer[headerSize-o.headerLeft : headerSize]
	var n uintptr
	var errno unix.Errno
	switch {
	case len(header) == 0:
		n, errno = transfer(unix.SYS_SENDTO, fd, data)
	case len(data) <= longestCopied:
		n, errno = transfer(unix.SYS_SENDTO, fd, append(header, data...))
	default:
		s.vector = [...]unix.Iovec{{Base: &header[0], Len: uint64(len(header))}, {Base: &data[0], Len: uint64(len(data))}}
		s.packet = unix.Msghdr{Iov: &s.vector[0], Iovlen: uint64(len(s.vector))}
		n, _, errno = unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&s.packet)), unix.MSG_NOSIGNAL)
		clear(s.vector[:])
	}
	if errno != 0 {
		return false, failure(errno)
	}
	ofHeader := min(int(n), o.headerLeft)
	o.headerLeft -= ofHeader
	o.moved += int(n) - ofHeader
	return true, nil
}

// receive never reads past the operation, so the next one finds its header in the socket.
func (s *socket) receive(fd int, o *operation) (bool, error) {
	buffered := o.headerLeft > 0 || o.reduces()
	var into []byte
	switch {
	case o.reduces():
		into = s.buffer[o.carried:min(o.headerLeft+o.left(), longestPiece)]
	case buffered:
		into = s.buffer[o.carried : headerSize+min(o.left(), longestCopied)]
	default:
		into = o.rest()[:min(o.left(), longestCall)]
	}
	n, errno := transfer(unix.SYS_RECVFROM, fd, into)
	switch {
	case errno != 0:
		return false, failure(errno)
	case n == 0:
		return false, errHungUp
	case !buffered:
		o.moved += int(n)
		return true, nil
	}
	arrived := s.buffer[:copy(s.buffer, o.carry[:o.carried])+int(n)]
	taken, err := o.absorb(arrived)
	o.carried = copy(o.carry[:], arrived[taken:])
	return true, err
}

func transfer(call uintptr, fd int, data []byte) (uintptr, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	return n, errno
}

func failure(errno unix.Errno) error {
	switch errno {
	case unix.EAGAIN, unix.EINTR:
		return nil
	case unix.ECONNRESET, unix.EPIPE:
		return errHungUp
	case unix.EFAULT, unix.ENOMEM, unix.ENOBUFS:
		return sys.Error("the socket", errno)
	default:
		return errs.New(errs.ErrPeerLost, "cannot be reached: %w", errno)
	}
}

// sleep waits for the operations that have a socket, and reports whether any has.
func (s *sockets) sleep(pending []operation, limit time.Duration) bool {
	s.polled = s.polled[:0]
	for i := range pending {
		o := &pending[i]
		if c, ok := o.conn.(*socket); ok && c.isConnected(o.Outgoing) {
			events := int16(unix.POLLIN)
			if o.Outgoing {
				events = unix.POLLOUT
			}
			s.polled = append(s.polled, unix.PollFd{Fd: int32(c.fd(o.Outgoing)), Events: events})
		}
	}
	if len(s.polled) > 0 {
		wait.Descriptors(s.polled, limit) // the next pass finds out what has happened
	}
	return len(s.polled) > 0
}
