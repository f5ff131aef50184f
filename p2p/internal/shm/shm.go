// Package shm is the transport within one machine.
//
// A connection is a Unix socket and a piece of shared memory. The memory holds a pair of
// rings for each lane, and the control slots through which each end exports its regions
// to the other. The socket carries descriptors and wake-ups, and its EOF shows that the
// peer has left or died.
package shm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	socketPrefix = "halyard-p2p-"
	socketSuffix = ".sock"
)

// Options are the transport's own; see those of package p2p.
type Options struct {
	SocketDir string
	Forbid    []transport.Path
	// Host maps the shareable host memory of peers. It outlives every connection.
	Host *device.Device
}

// Transport listens on an abstract socket, and on a file too if it has a folder.
type Transport struct {
	config  transport.Config
	options Options
	servers []*netconn.Server
	name    string
}

// greeting follows the handshake, in both directions.
type greeting struct {
	Process string `json:"process"`
	// Slots says that the sender knows the slot ring.
	Slots bool `json:"slots,omitempty"`
}

// Open starts listening.
func Open(config transport.Config, options Options) (*Transport, error) {
	t := &Transport{config: config, options: options}
	t.name = socketName(config.Identity.Engine)
	err := t.listen("@" + t.name)
	if err == nil && options.SocketDir != "" {
		if cause := t.listenInFolder(); cause != nil {
			err = errs.New(errs.ErrInvalidArgument, "cannot listen in the socket folder (HALYARD_SOCKET_DIR): %w", cause)
		}
	}
	if err != nil {
		t.stopListening()
		return nil, err
	}
	return t, nil
}

func (t *Transport) listen(address string) error {
	listener, err := net.Listen("unix", address)
	if err == nil {
		t.servers = append(t.servers, t.config.Serve(listener, t.admit))
	}
	return err
}

func (t *Transport) stopListening() {
	for _, server := range t.servers {
		server.Close()
	}
}

// listenInFolder also removes the sockets of engines that were killed. Its own gets its
// name only once it listens, or another engine could take it for one of those.
func (t *Transport) listenInFolder() error {
	unfinished := t.pathOf(t.name + "~")
	if len(unfinished) >= len(unix.RawSockaddrUnix{}.Path) {
		return fmt.Errorf("%s is too long for the name of a socket", input.Quote(unfinished))
	}
	entries, err := os.ReadDir(t.options.SocketDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Type() == fs.ModeSocket && isSocketName(entry.Name()) {
			removeIfDead(t.pathOf(entry.Name()))
		}
	}
	if err := t.listen(unfinished); err != nil {
		return err
	}
	return os.Rename(unfinished, t.pathOf(t.name))
}

func removeIfDead(path string) {
	switch conn, err := net.Dial("unix", path); {
	case err == nil:
		_ = conn.Close()
	case errors.Is(err, unix.ECONNREFUSED):
		_ = os.Remove(path) // another engine may have been quicker
	}
}

func isSocketName(name string) bool {
	return strings.HasPrefix(name, socketPrefix) && strings.HasSuffix(name, socketSuffix) && !strings.Contains(name, "/")
}

func (t *Transport) pathOf(name string) string { return filepath.Join(t.options.SocketDir, name) }

// InFolder reports whether the engine with that address has a socket in our folder.
func (t *Transport) InFolder(address string) bool {
	if t.options.SocketDir == "" || !isSocketName(address) {
		return false
	}
	_, err := os.Stat(t.pathOf(address))
	return err == nil
}

// Address implements transport.Transport.
func (t *Transport) Address() string { return t.name }

// AcceptErr implements transport.Transport.
func (t *Transport) AcceptErr() error {
	for _, server := range t.servers {
		if err := server.Err(); err != nil {
			return err
		}
	}
	return nil
}

// Close implements transport.Transport.
func (t *Transport) Close() error {
	t.stopListening()
	if t.options.SocketDir == "" {
		return nil
	}
	if err := os.Remove(t.pathOf(t.name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Dial implements transport.Transport.
func (t *Transport) Dial(ctx context.Context, address string, peer wire.Identity) (transport.Conn, error) {
	path := "@" + address
	switch {
	case !isSocketName(address):
		return nil, wire.Malformed("%q is not the name of an engine's socket", address)
	case t.InFolder(address):
		path = t.pathOf(address)
	}
	socket, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if errors.Is(err, unix.ECONNREFUSED) {
		err = errors.New("the peer does not listen in this network namespace, nor in a shared HALYARD_SOCKET_DIR")
	}
	if err != nil {
		return nil, err
	}
	c := t.newConn(socket.(*net.UnixConn))
	return c.open(ctx, func() error { return peer.Prove(socket) }, c.receiveMemory)
}

func (t *Transport) admit(ctx context.Context, socket net.Conn) error {
	c := t.newConn(socket.(*net.UnixConn))
	opened, err := c.open(ctx, func() error { return t.config.Identity.Challenge(socket) }, c.sendMemory)
	if err == nil {
		t.config.Accept(ctx, opened)
	}
	return err
}

// open runs one end's set-up, and closes the connection if that fails.
func (c *conn) open(ctx context.Context, handshake, shareMemory func() error) (transport.Conn, error) {
	err := netconn.Within(ctx, netconn.Expire(c.socket), func() (err error) {
		c.pid, err = sys.CheckUser(c.socket)
		if err != nil {
			return err
		}
		c.control, err = c.socket.SyscallConn()
		if err != nil {
			return err
		}
		if err := handshake(); err != nil {
			return err
		}
		if err := netconn.WriteRecord(c.socket, greeting{sys.ProcessToken(), true}); err != nil {
			return err
		}
		theirs, err := netconn.ReadRecord[greeting](c.socket, wire.MaxRecord)
		if err != nil {
			return err
		}
		c.sameProcess = theirs.Process == sys.ProcessToken()
		if theirs.Slots {
			c.slotRing = &slotRing{byteRing: &c.lanes[transport.Express]}
		}
		return shareMemory()
	})
	if err != nil {
		c.Close()
		return nil, err
	}
	c.startLanes()
	c.watcher.Go(c.watch)
	return c, nil
}
