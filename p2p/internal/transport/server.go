package transport

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// acceptPause is how long a listener rests after a failure, such as a lack of descriptors.
const acceptPause = 50 * time.Millisecond

// Server runs the handshakes of a transport's listeners, each by itself and against a deadline.
type Server struct {
	config  Config
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// NewServer returns a server with no listener yet.
func NewServer(config Config) *Server {
	s := &Server{config: config}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Serve takes over the listener. A connection is closed if admit fails.
func (s *Server) Serve(listener net.Listener, admit func(context.Context, net.Conn) error) {
	s.running.Go(func() {
		<-s.ctx.Done()
		_ = listener.Close()
	})
	s.running.Go(func() {
		for {
			conn, err := listener.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				s.config.Logger.Warn("cannot accept a connection", "error", err)
				time.Sleep(acceptPause)
			default:
				s.running.Go(func() { s.handle(conn, admit) })
			}
		}
	})
}

func (s *Server) handle(conn net.Conn, admit func(context.Context, net.Conn) error) {
	ctx, cancel := context.WithTimeout(s.ctx, s.config.ConnectTimeout)
	defer cancel()
	if err := admit(ctx, conn); err != nil {
		s.config.Logger.Debug("refused a connection", "from", conn.RemoteAddr(), "error", err)
		_ = conn.Close()
	}
}

// Close closes the listeners, and ends the handshakes that are under way.
func (s *Server) Close() {
	s.stop()
	s.running.Wait()
}

// Within runs talk, and calls interrupt if ctx ends first. It then fails, whatever talk returned.
func Within(ctx context.Context, interrupt func(), talk func() error) error {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { interrupt(); close(interrupted) })
	err := talk()
	if !stop() {
		<-interrupted
		return context.Cause(ctx)
	}
	return err
}

// Expire returns the interrupt for a network connection.
func Expire(conn net.Conn) func() {
	return func() { _ = conn.SetDeadline(time.Unix(1, 0)) } // fails only if it is closed
}
