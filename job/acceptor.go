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

// contact is how newcomers find a job.
type contact struct {
	Name string `json:"name"`
	// Address is the job's as it was given, if it has one.
	Address string `json:"address,omitempty"`
	secret  string
}

// local returns what both ends of a connection to the contact on this machine go by.
func (c contact) local() config {
	return config{protocol: &growProtocol, identity: fmt.Sprintf("grow %q", c.Name), secret: c.secret}
}

// remote is local for the contact at that host. Its key leaves out the name, which a newcomer need not give.
func (c contact) remote(host string, port int) (config, error) {
	cfg := config{protocol: &growProtocol, identity: "grow", address: net.JoinHostPort(host, strconv.Itoa(port)), ownUserOnly: c.secret == ""}
	if c.secret == "" {
		return cfg, nil
	}
	stretched, err := netconn.Stretch(c.secret, cfg.identity)
	cfg.secret = string(stretched)
	return cfg, err
}

// portOf returns where a job of that name admits newcomers, if its address has no port. It
// leaves out the launcher's identity, since newcomers have another.
func portOf(name string) int { return defaultPort(fmt.Sprintf("%q %q", name, "")) }

// acceptor is where newcomers wait during a Grow. The lowest rank of each machine listens; the
// acceptor of any other has no listener. mu guards the fields below it, and is a leaf lock.
type acceptor struct {
	name    string
	silence time.Duration
	closers []func()

	mu        sync.Mutex
	newcomers []*newcomer // in order of arrival
	failed    func(rank int, err error)
}

type newcomer struct {
	*joinConn
	rank int // 0 until it is admitted
}

// openAcceptor returns an acceptor that must be closed, even with an error.
func (g *Group) openAcceptor(size int) (*acceptor, error) {
	a := &acceptor{name: g.contact.Name, silence: g.silence}
	switch {
	case !g.whole:
		return a, invalid("only a whole job can grow, not a group that Split or Subgroup has made")
	case size < g.size || size > MaxSize:
		return a, invalid("a job of %d ranks can grow to between %d and %d, not to %d", g.size, g.size, MaxSize, size)
	case g.where.localRank != 0 || size == g.size:
		return a, nil
	}
	err := a.listen(g, g.contact.local())
	if err == nil && g.contact.Address != "" {
		err = a.listenTCP(g)
	}
	if errors.Is(err, unix.EADDRINUSE) {
		err = invalid("another job of this name is growing here, or something else holds the port: %w", err)
	}
	return a, err
}

func (a *acceptor) listenTCP(g *Group) error {
	host, port, err := checkAddress(g.contact.Address, addressVariable, g.contact.secret)
	if err != nil {
		return err
	}
	if _, err := netip.ParseAddr(host); err == nil && !g.where.host.IsLoopback() {
		host = g.where.host.String()
	}
	cfg, err := g.contact.remote(host, cmp.Or(port, portOf(a.name)))
	if err == nil {
		err = a.listen(g, cfg)
	}
	if err == nil && port == 0 {
		cfg.address = net.JoinHostPort(host, strconv.Itoa(portOf("")))
		_ = a.listen(g, cfg) // for newcomers that give no name; another job may have that port
	}
	return err
}

func (a *acceptor) listen(g *Group, cfg config) error {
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
		a.serve(ctx, auth, conn)
	})
	a.closers = append(a.closers, server.Close, auth.close)
	return nil
}

func (a *acceptor) serve(ctx context.Context, auth authenticator, raw net.Conn) {
	_ = raw.SetDeadline(time.Now().Add(helloTimeout)) // if this fails, so does what follows
	conn, err := auth.check(raw)
	if err != nil {
		return
	}
	request, err := netconn.ReadRecord[joinRequest](conn, maxHello)
	if err != nil || raw.SetDeadline(time.Time{}) != nil {
		return
	}
	if request.Name != "" && request.Name != a.name {
		refusal := packFailure(0, invalid("the job there is named %s, not %s", input.Quote(a.name), input.Quote(request.Name)))
		_ = netconn.WriteRecord(conn, notice{Failure: &refusal})
		return
	}
	if local, ok := raw.(*net.UnixConn); ok {
		pid, _ := sys.CheckUser(local) // it has just passed that
		defer sys.WatchProcess(pid, func() { netconn.Shutdown(raw) })()
	}
	if netconn.WriteRecord(conn, notice{Silence: a.silence}) != nil {
		return
	}
	n := &newcomer{joinConn: keepAlive(conn, a.silence)}
	defer n.close()
	a.mu.Lock()
	a.newcomers = append(a.newcomers, n)
	a.mu.Unlock()

	last, lost := n.receive()
	a.mu.Lock()
	rank, failed := n.rank, a.failed
	if rank == 0 {
		a.newcomers = slices.DeleteFunc(a.newcomers, func(other *newcomer) bool { return other == n })
	}
	a.mu.Unlock()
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

func (a *acceptor) waiting() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.newcomers)
}

// admit gives count newcomers the ranks from first on. It calls failed for one that fails or is gone.
// One that has succeeded is gone too, but by then all ranks have voted, and the failure changes nothing.
func (a *acceptor) admit(granted admission, first, count int, failed func(rank int, err error)) {
	a.mu.Lock()
	a.failed = failed
	admitted := slices.Clone(a.newcomers[:min(count, len(a.newcomers))])
	for i, n := range admitted {
		n.rank = first + i
	}
	a.mu.Unlock()
	for i, n := range admitted {
		granted.Rank = first + i
		n.send(notice{Admission: &granted})
	}
	if len(admitted) < count {
		failed(first+len(admitted), health.ErrDied)
	}
}

// dismiss tells the admitted newcomers why the job has not grown. The others try again.
func (a *acceptor) dismiss(f failure) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, n := range a.newcomers {
		if n.rank != 0 {
			n.send(notice{Failure: &f})
		}
	}
}

func (a *acceptor) close() {
	for _, closer := range a.closers {
		closer()
	}
}
