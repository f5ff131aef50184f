package transport

import (
	"context"
	"net"

	"github.com/halyard/halyard/internal/cluster/netconn"
)

// Serve runs handshake on each connection, within ConnectTimeout, and closes the connection if that fails.
func (c Config) Serve(listener net.Listener, handshake func(context.Context, net.Conn) error) *netconn.Server {
	return netconn.Serve(listener, c.Logger, func(ctx context.Context, conn net.Conn) {
		ctx, cancel := context.WithTimeout(ctx, c.ConnectTimeout)
		defer cancel()
		if err := handshake(ctx, conn); err != nil {
			c.Logger.Debug("refused a connection", "from", conn.RemoteAddr(), "error", err)
			_ = conn.Close()
		}
	})
}
