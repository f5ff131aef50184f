package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// A newcomer that comes while the job still bootstraps finds another protocol at the port, and tries again.
var growProtocol = netconn.Protocol{Name: "job that grows", Magic: [4]byte{'H', 'Y', 'G', 'R'}, Version: 1}

// entrance is how newcomers find a job.
type entrance struct {
	Name string `json:"name"`
	// Address is the job's as it was given, if it has one.
	Address string `json:"address,omitempty"`
	secret  string
}

// local returns what both ends of a connection to the entrance on this machine go by.
func (e entrance) local() config {
	return config{protocol: &growProtocol, identity: fmt.Sprintf("grow %q", e.Name), secret: e.secret}
}

// remote is local for the entrance at that host. Its key leaves out the name, which a newcomer need not give.
func (e entrance) remote(host string, port int) (config, error) {
	cfg := config{protocol: &growProtocol, identity: "grow", address: net.JoinHostPort(host, strconv.Itoa(port)), ownUserOnly: e.secret == ""}
	if e.secret == "" {
		return cfg, nil
	}
	stretched, err := netconn.Stretch(e.secret, cfg.identity)
	cfg.secret = string(stretched)
	return cfg, err
}

// portOf returns where a job of that name admits newcomers, if its address has no port. It
// leaves out the launcher's identity, since newcomers have another.
func portOf(name string) int { return defaultPort(fmt.Sprintf("%q %q", name, "")) }

// door is where newcomers wait during a Grow. The lowest rank of each machine listens; the
// door of any other has no listener. mu guards the fields below it, and is a leaf lock.
type door struct {
	name    string
	silence time.Duration
	closers []func()

	mu        sync.Mutex
	newcomers []*newcomer // in order of arrival
	failed    func(rank int, err error)
}

type newcomer struct {
	*doorConn
	rank int // 0 until it is admitted
}

// openDoor returns a door that must be closed, even with an error.
func (g *Group) openDoor(size int) (*door, error) {
	d := &door{name: g.entrance.Name, silence: g.silence}
	switch {
	case !g.whole:
		return d, invalid("only a whole job can grow, not a group that Split has made")
	case size < g.size || size > MaxSize:
		return d, invalid("a job of %d ranks can grow to between %d and %d, not to %d", g.size, g.size, MaxSize, size)
	case g.where.localRank != 0 || size == g.size:
		return d, nil
	}
	err := d.listen(g, g.entrance.local())
	if err == nil && g.entrance.Address != "" {
		err = d.listenTCP(g)
	}
	if errors.Is(err, unix.EADDRINUSE) {
		err = invalid("another job of this name is growing here, or something else holds the port: %w", err)
	}
	return d, err
}

func (d *door) listenTCP(g *Group) error {
	host, port, err := checkAddress(g.entrance.Address, addressVariable, g.entrance.secret)
	if err != nil {
		return err
	}
	if _, err := netip.ParseAddr(host); err == nil && !g.where.host.IsLoopback() {
		host = g.where.host.String()
	}
	cfg, err := g.entrance.remote(host, cmp.Or(port, portOf(d.name)))
	if err == nil {
		err = d.listen(g, cfg)
	}
	if err == nil && port == 0 {
		cfg.address = net.JoinHostPort(host, strconv.Itoa(portOf("")))
		_ = d.listen(g, cfg) // for newcomers that give no name; another job may have that port
	}
	return err
}

func (d *door) listen(g *Group, cfg config) error {
	cfg.logger = g.logger
	listener, err := cfg.listen()
	if err != nil {
		return sys.Error("opening the socket for newcomers", err)
	}
	auth, err := newAuthenticator(cfg, listener.Addr())
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	server := netconn.Serve(listener, g.logger, func(ctx context.Context, conn net.Conn) {
		disconnect := func() { _ = conn.Close() }
		defer disconnect()
		defer context.AfterFunc(ctx, disconnect)()
		d.serve(ctx, auth, conn)
	})
	d.closers = append(d.closers, server.Close, auth.close)
	return nil
}

func (d *door) serve(ctx context.Context, auth authenticator, raw net.Conn) {
	_ = raw.SetDeadline(time.Now().Add(helloTimeout)) // if this fails, so does what follows
	conn, err := auth.check(raw)
	if err != nil {
		return
	}
	k, err := netconn.ReadRecord[knock](conn, maxHello)
	if err != nil || raw.SetDeadline(time.Time{}) != nil {
		return
	}
	if k.Name != "" && k.Name != d.name {
		refusal := packFailure(0, invalid("the job there is named %s, not %s", input.Quote(d.name), input.Quote(k.Name)))
		_ = netconn.WriteRecord(conn, notice{Failure: &refusal})
		return
	}
	if local, ok := raw.(*net.UnixConn); ok {
		pid, _ := sys.CheckUser(local) // it has just passed that
		defer sys.WatchProcess(pid, func() { netconn.Shutdown(raw) })()
	}
	if netconn.WriteRecord(conn, notice{Silence: d.silence}) != nil {
		return
	}
	n := &newcomer{doorConn: keepAlive(conn, d.silence)}
	defer n.close()
	d.mu.Lock()
	d.newcomers = append(d.newcomers, n)
	d.mu.Unlock()

	last, lost := n.receive()
	d.mu.Lock()
	rank, failed := n.rank, d.failed
	if rank == 0 {
		d.newcomers = slices.DeleteFunc(d.newcomers, func(other *newcomer) bool { return other == n })
	}
	d.mu.Unlock()
	switch {
	case rank == 0 || ctx.Err() != nil:
		return
	case last.Failure == nil:
		failed(rank, cmp.Or(lost, health.ErrDied))
	default:
		failed(last.Failure.Rank, last.Failure.Error.Unpack())
	}
	<-ctx.Done() // it is yet to be dismissed
}

func (d *door) waiting() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.newcomers)
}

// admit gives count newcomers the ranks from first on. It calls failed for one that fails or is gone.
// One that has succeeded is gone too, but by then all ranks have voted, and the failure changes nothing.
func (d *door) admit(t ticket, first, count int, failed func(rank int, err error)) {
	d.mu.Lock()
	d.failed = failed
	admitted := slices.Clone(d.newcomers[:min(count, len(d.newcomers))])
	for i, n := range admitted {
		n.rank = first + i
	}
	d.mu.Unlock()
	for i, n := range admitted {
		t.Rank = first + i
		n.send(notice{Ticket: &t})
	}
	if len(admitted) < count {
		failed(first+len(admitted), health.ErrDied)
	}
}

// dismiss tells the admitted newcomers why the job has not grown. The others try again.
func (d *door) dismiss(f failure) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, n := range d.newcomers {
		if n.rank != 0 {
			n.send(notice{Failure: &f})
		}
	}
}

func (d *door) close() {
	for _, closer := range d.closers {
		closer()
	}
}
