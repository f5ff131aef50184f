package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	mathrand "math/rand/v2"
	"net"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// Version 2 is encrypted on TCP.
var protocol = netconn.Protocol{Name: "job", Magic: [4]byte{'H', 'Y', 'J', 'B'}, Version: 2}

func (cfg config) speaks() netconn.Protocol { return *cmp.Or(cfg.protocol, &protocol) }

// key is what a connection must prove. After the job's bootstrap the identity is a
// random token that only the ranks know, so every later listener is closed to others.
func (cfg config) key() []byte { return []byte(cfg.identity + "\x00" + cfg.secret) }

// authenticator is the hub's half of the handshake.
//
// TCP does not tell a caller's user. So the hub of a job with no secret makes one up, and
// gives it out on a Unix socket, where each end can check the other's user.
type authenticator struct {
	protocol    netconn.Protocol
	certificate tls.Certificate // on TCP
	key         []byte
	close       func()
}

func newAuthenticator(cfg config, at net.Addr) (a authenticator, err error) {
	a = authenticator{protocol: cfg.speaks(), key: cfg.key(), close: func() {}}
	if cfg.address == "" {
		return a, nil
	}
	a.certificate, err = netconn.NewCertificate()
	if err != nil || !cfg.ownUserOnly {
		return a, err
	}
	a.protocol.Instance, cfg.secret = mathrand.Uint64(), rand.Text()
	a.key = cfg.key()
	server, err := serveLocal(secretSocket(at, a.protocol.Instance), []byte(cfg.secret), cfg.logger)
	if err == nil {
		a.close = server.Close
	}
	return a, err
}

func secretSocket(hub net.Addr, instance uint64) string {
	return abstractSocket(fmt.Sprint("secret of ", hub, " ", instance))
}

// check returns the connection to use from here on.
func (a authenticator) check(conn net.Conn) (net.Conn, error) {
	local, isLocal := conn.(*net.UnixConn)
	if !isLocal {
		return a.protocol.Accept(conn, a.certificate, a.key)
	}
	if _, err := sys.CheckUser(local); err != nil {
		return nil, err
	}
	return conn, a.protocol.Challenge(conn, a.key)
}

// prove is the other half of [authenticator.check].
func (cfg config) prove(ctx context.Context, conn net.Conn) (net.Conn, error) {
	local, isLocal := conn.(*net.UnixConn)
	if !isLocal {
		return cfg.speaks().Connect(conn, func(instance uint64) ([]byte, error) { return cfg.keyFor(ctx, conn.RemoteAddr(), instance) })
	}
	if _, err := sys.CheckUser(local); err != nil {
		return nil, err
	}
	return conn, cfg.speaks().Prove(conn, cfg.key())
}

func (cfg config) keyFor(ctx context.Context, hub net.Addr, instance uint64) ([]byte, error) {
	if !cfg.ownUserOnly {
		return cfg.key(), nil
	}
	secret, err := fetchLocal(ctx, secretSocket(hub, instance))
	cfg.secret = string(secret)
	if errors.Is(err, unix.ECONNREFUSED) {
		// The hub is not this user's, or has just closed. A key that nobody knows shows which.
		cfg.secret, err = rand.Text(), nil
	}
	return cfg.key(), sys.Error("asking for the job's key", err)
}

// serveLocal sends a short message to each process of this user that connects.
func serveLocal(socket string, message []byte, logger *slog.Logger) (*netconn.Server, error) {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	return netconn.Serve(listener, logger, func(_ context.Context, conn net.Conn) {
		if _, err := sys.CheckUser(conn.(*net.UnixConn)); err == nil {
			_, _ = conn.Write(message) // the reader reports a failure
		}
		_ = conn.Close()
	}), nil
}

// fetchLocal returns what a process of this user offers with serveLocal.
func fetchLocal(ctx context.Context, socket string) ([]byte, error) {
	const longest = 64
	var conn *net.UnixConn
	err := wait.Poll(ctx, func() (done bool, err error) {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
		if errors.Is(err, unix.EAGAIN) {
			return false, nil // the listener's backlog is full
		}
		return true, err
	})
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := sys.CheckUser(conn); err != nil {
		return nil, err
	}
	message, err := io.ReadAll(io.LimitReader(conn, longest))
	if err == nil && len(message) == 0 {
		err = io.ErrUnexpectedEOF
	}
	return message, err
}
