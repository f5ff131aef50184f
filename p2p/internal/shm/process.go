package shm

import (
	"context"
	"fmt"
	"net"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/p2p/internal/transport"
)

func socketName(engine uint64) string {
	return fmt.Sprintf("%s%016x%s", socketPrefix, engine, socketSuffix)
}

// Announce lets [ProcessOf] find an engine that does not open this transport. Its
// listener closes each connection unread.
func Announce(config transport.Config) (*netconn.Server, error) {
	listener, err := net.Listen("unix", "@"+socketName(config.Identity.Engine))
	if err != nil {
		return nil, err
	}
	return config.Serve(listener, func(_ context.Context, conn net.Conn) error { return conn.Close() }), nil
}

// ProcessOf asks the kernel which process listens on an engine's abstract socket. It returns
// 0 unless that is this user's, in this network namespace. It does not wait for the engine.
func ProcessOf(engine uint64) int {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: "@" + socketName(engine)})
	if err != nil {
		return 0
	}
	pid, _ := sys.CheckUser(socket) // 0 for another user's
	_ = socket.Close()
	return pid
}

// Process implements transport.Conn.
func (c *conn) Process() int { return c.pid }

// ProcessEnded implements transport.Conn. The rings can still be read.
func (c *conn) ProcessEnded() {
	// These fail only if the socket is closed.
	_ = c.socket.CloseWrite()
	_ = c.socket.CloseRead()
}
