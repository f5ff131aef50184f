package job

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// Version 2 is encrypted on TCP.
var protocol = netconn.Protocol{Name: "job", Magic: [4]byte{'H', 'Y', 'J', 'B'}, Version: 2}

// key is what a connection must prove. After the job's first meeting the identity is a
// random token that only the ranks know, so every later listener is closed to others.
func (inv invitation) key() []byte { return []byte(inv.identity + "\x00" + inv.secret) }

// guard is the hub's half of the handshake.
//
// TCP does not tell a caller's user. So the hub of a job with no secret makes one up, and
// gives it out on a Unix socket, where each end can check the other's user.
type guard struct {
	protocol    netconn.Protocol
	certificate tls.Certificate // on TCP
	key         []byte
	close       func()
}

func newGuard(inv invitation, at net.Addr) (g guard, err error) {
	g = guard{protocol: protocol, key: inv.key(), close: func() {}}
	if inv.address == "" {
		return g, nil
	}
	if g.certificate, err = netconn.NewCertificate(); err != nil || !inv.ownUserOnly {
		return g, err
	}
	g.protocol.Instance, inv.secret = rand.Uint64(), newToken()
	g.key = inv.key()
	g.close, err = announce(secretSocket(at, g.protocol.Instance), []byte(inv.secret))
	return g, err
}

func secretSocket(hub net.Addr, instance uint64) string {
	return abstractSocket(fmt.Sprint("secret of ", hub, " ", instance))
}

// check returns the connection to use from here on.
func (g guard) check(conn net.Conn) (net.Conn, error) {
	local, isLocal := conn.(*net.UnixConn)
	if !isLocal {
		return g.protocol.Accept(conn, g.certificate, g.key)
	}
	if err := checkUser(local); err != nil {
		return nil, err
	}
	return conn, g.protocol.Challenge(conn, g.key)
}

// prove is the other half of [guard.check].
func (inv invitation) prove(ctx context.Context, conn net.Conn) (net.Conn, error) {
	local, isLocal := conn.(*net.UnixConn)
	if !isLocal {
		return protocol.Connect(conn, func(instance uint64) ([]byte, error) { return inv.keyFor(ctx, conn.RemoteAddr(), instance) })
	}
	if err := checkUser(local); err != nil {
		return nil, err
	}
	return conn, protocol.Prove(conn, inv.key())
}

func (inv invitation) keyFor(ctx context.Context, hub net.Addr, instance uint64) ([]byte, error) {
	if !inv.ownUserOnly {
		return inv.key(), nil
	}
	secret, err := ask(ctx, secretSocket(hub, instance))
	if inv.secret = string(secret); errors.Is(err, unix.ECONNREFUSED) {
		// The hub is not this user's, or has just closed. A key that nobody knows shows which.
		inv.secret, err = newToken(), nil
	}
	return inv.key(), sys.Error("asking for the job's key", err)
}

// announce tells this user's processes something short, until stop.
func announce(socket string, message []byte) (stop func(), err error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	var telling sync.WaitGroup
	telling.Go(func() {
		defer func() { _ = listener.Close() }()
		for conn, err := listener.AcceptUnix(); err == nil; conn, err = listener.AcceptUnix() {
			if checkUser(conn) == nil {
				_, _ = conn.Write(message) // the asker reports a failure
			}
			_ = conn.Close()
		}
	})
	return func() { _ = listener.Close(); telling.Wait() }, nil
}

// ask returns what a process of this user announces.
func ask(ctx context.Context, socket string) ([]byte, error) {
	const longest = 64
	var conn *net.UnixConn
	if err := wait.Poll(ctx, func() (done bool, err error) {
		if conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: socket}); errors.Is(err, unix.EAGAIN) {
			return false, nil // its queue is full
		}
		return true, err
	}); err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := checkUser(conn); err != nil {
		return nil, err
	}
	message, err := io.ReadAll(io.LimitReader(conn, longest))
	if err == nil && len(message) == 0 {
		err = io.ErrUnexpectedEOF
	}
	return message, err
}

// checkUser refuses a socket whose other end belongs to another user.
func checkUser(conn *net.UnixConn) error {
	peer, err := sys.PeerOf(conn)
	if err != nil {
		return err
	}
	if int(peer.Uid) != os.Geteuid() {
		return invalid("the job's socket is held by user %d, not by user %d", peer.Uid, os.Geteuid())
	}
	return nil
}
