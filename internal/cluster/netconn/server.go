package netconn

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
)

// The back-off after Accept fails.
const minAcceptDelay, maxAcceptDelay = time.Millisecond, 100 * time.Millisecond

// Server is the accept loop of one listener. It takes no lock, and its methods are safe
// for concurrent use, but a handler must not call Close.
type Server struct {
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup
	failure  atomic.Pointer[error]
	failures atomic.Int64 // in a row
}

// Serve calls handle in a new goroutine for each connection, until the listener is closed.
// The handler owns the connection, and its context ends when Close begins.
//
// Every other failure of Accept is retried, since a lack of descriptors or memory can pass.
// The first of a series is logged, to [slog.Default] if logger is nil.
func Serve(listener net.Listener, logger *slog.Logger, handle func(context.Context, net.Conn)) *Server {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{listener: listener, stop: stop}
	s.running.Go(func() {
		for delay := minAcceptDelay; ; {
			conn, err := backlogListener{listener}.Accept()
			switch {
			case err == nil:
				s.failure.Store(nil)
				s.failures.Store(0)
				delay = minAcceptDelay
				s.running.Go(func() { handle(ctx, conn) })
			case errors.Is(err, net.ErrClosed):
				return
			default:
				if s.failure.Swap(&err) == nil {
					cmp.Or(logger, slog.Default()).Warn("halyard: cannot accept a connection; trying again", "error", err)
				}
				s.failures.Add(1)
				time.Sleep(delay)
				delay = min(2*delay, maxAcceptDelay)
			}
		}
	})
	return s
}

// Err returns the error of the latest Accept, which is nil if that succeeded.
func (s *Server) Err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// stuckAfter is about 2 seconds of tries.
const stuckAfter = 26

// Stuck returns why Accept has kept failing for a while, or nil.
func (s *Server) Stuck() error {
	if err := s.Err(); err != nil && s.failures.Load() >= stuckAfter {
		return sys.Error("cannot accept connections", err)
	}
	return nil
}

// Close closes the listener, cancels the handlers' context and waits for them.
func (s *Server) Close() {
	_ = s.listener.Close() // its owner may have closed it
	s.stop()
	s.running.Wait()
}

// Within runs blocking I/O, and calls interrupt if ctx ends first. It then fails, whatever run returned.
func Within(ctx context.Context, interrupt func(), run func() error) error {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { interrupt(); close(interrupted) })
	err := run()
	if !stop() {
		<-interrupted
		return context.Cause(ctx)
	}
	return err
}

// Expire returns a function that fails all I/O on the connection, current and later.
func Expire(conn net.Conn) func() {
	return func() { _ = conn.SetDeadline(time.Unix(1, 0)) } // fails only if it is closed
}

// Shutdown ends a connection whose peer is gone or will not answer. Unlike Close, it leaves
// what has arrived to be read.
func Shutdown(conn net.Conn) {
	if e, ok := conn.(encrypted); ok {
		conn = e.raw
	}
	if halves, ok := conn.(interface {
		CloseRead() error
		CloseWrite() error
	}); ok {
		_, _ = halves.CloseRead(), halves.CloseWrite() // they fail only if it has ended already
	}
}

// HasReceived reports whether data has arrived on an open TCP connection within that time.
func HasReceived(conn net.Conn, within time.Duration) (received bool) {
	if e, ok := conn.(encrypted); ok {
		conn = e.raw
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = sys.WithFD(tcp, func(fd int) error { // it fails only if the connection is closed
			info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
			received = err == nil && time.Duration(info.Last_data_recv)*time.Millisecond < within
			return err
		})
	}
	return received
}

// backlogListener fails an Accept only if a connection is waiting. Linux reports EMFILE
// before it looks for one, as it does to a process that has just used its last descriptor.
type backlogListener struct{ net.Listener }

const acceptRetry = 20 * time.Millisecond

func (l backlogListener) Accept() (net.Conn, error) {
	for {
		waiting := l.hasBacklog()
		conn, err := l.Listener.Accept()
		if err == nil || waiting || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		time.Sleep(acceptRetry)
	}
}

func (l backlogListener) hasBacklog() bool {
	socket, ok := l.Listener.(syscall.Conn)
	if !ok {
		return true
	}
	var ready int
	err := sys.WithFD(socket, func(fd int) (err error) {
		ready, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return err
	})
	return ready > 0 || err != nil && !errors.Is(err, unix.EINTR)
}
