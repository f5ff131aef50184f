package netconn

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"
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
			conn, err := listener.Accept()
			switch {
			case err == nil:
				s.failure.Store(nil)
				delay = minAcceptDelay
				s.running.Go(func() { handle(ctx, conn) })
			case errors.Is(err, net.ErrClosed):
				return
			default:
				if s.failure.Swap(&err) == nil {
					cmp.Or(logger, slog.Default()).Warn("halyard: cannot accept a connection; trying again", "error", err)
				}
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
