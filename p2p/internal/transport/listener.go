package transport

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// Serve runs handshake on each connection, within ConnectTimeout, and closes the connection if that fails.
func (c Config) Serve(listener net.Listener, handshake func(context.Context, net.Conn) error) *netconn.Server {
	return netconn.Serve(backlogListener{listener}, c.Logger, func(ctx context.Context, conn net.Conn) {
		ctx, cancel := context.WithTimeout(ctx, c.ConnectTimeout)
		defer cancel()
		if err := handshake(ctx, conn); err != nil {
			c.Logger.Debug("refused a connection", "from", conn.RemoteAddr(), "error", err)
			_ = conn.Close()
		}
	})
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
	var ready int
	err := sys.WithFD(l.Listener.(syscall.Conn), func(fd int) (err error) {
		ready, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return err
	})
	return ready > 0 || err != nil && !errors.Is(err, unix.EINTR)
}
