package health

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// On TCP a connection proves the job's secret. On a Unix socket, each end checks the other's user.
var protocol = netconn.Protocol{Name: "health service", Magic: [4]byte{'H', 'Y', 'H', 'S'}, Version: 1}

const (
	maxHello = 16 << 20
	// maxRecord has room for the calls of all ranks of a large job.
	maxRecord = 1 << 30
)

// purpose is what a connection is for.
type purpose string

const (
	linking   purpose = "link"
	probing   purpose = "probe"
	holding   purpose = "hold" // it stays open until either end is gone
	asking    purpose = "ask"
	surveying purpose = "survey"
)

// hello is the dialler's first record.
type hello struct {
	From     int      `json:"from"` // an id, or outsider
	Purpose  purpose  `json:"purpose"`
	Question question `json:"question,omitzero"`
	// Yours tells a suspended rank that it is lost. It may have no link left that would.
	Yours Status `json:"yours,omitempty"`
}

// outsider is a program of the job's user that is none of its ranks.
const outsider = -1

// welcome is the listener's first record, which it sends at once.
type welcome struct {
	Version byte `json:"version"`
	// Yours is the dialler's status. One that is counted lost gets no link.
	Yours Status    `json:"yours,omitempty"`
	Now   time.Time `json:"now"`
}

// connection is a connection to another rank's service.
type connection struct {
	net.Conn
	welcome welcome
	// ahead is how far the peer's clock is ahead of this machine's.
	ahead   time.Duration
	closing sync.Once
}

// close returns only when the descriptor is closed, even if another goroutine has begun that.
func (c *connection) close() {
	c.closing.Do(func() { _ = c.Close() }) // whatever matters has been confirmed
}

func (c *connection) send(record any) error { return netconn.WriteRecord(c, record) }

// ErrRefused says that the peer's service is gone from where it was.
var ErrRefused = errors.New("it refuses connections")

// dialLocal also returns the id of the process that opened the socket.
func dialLocal(ctx context.Context, socket string) (conn net.Conn, pid int, err error) {
	conn, err = new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, 0, dialError(err)
	}
	pid, err = sys.CheckUser(conn.(*net.UnixConn))
	if err != nil {
		return nil, 0, errors.Join(ErrRefused, err, conn.Close()) // another user has taken the name
	}
	return conn, pid, nil
}

func dialError(err error) error {
	if errors.Is(err, unix.ECONNREFUSED) {
		return ErrRefused
	}
	return sys.Error("dialling another rank", err)
}

// dial returns once the peer has answered the greeting.
func (s *Service) dial(ctx context.Context, id int, greeting hello) (*connection, error) {
	greeting.From = s.config.ID
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var conn net.Conn
	var err error
	local := s.members[id].Machine == s.members[s.config.ID].Machine
	if local {
		conn, _, err = dialLocal(ctx, s.socket(id))
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", s.members[id].Address.String())
		err = dialError(err)
	}
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: conn}
	defer s.watchProcess(c, id, func() { cancel(ErrRefused) })()
	err = netconn.Within(ctx, c.close, func() error {
		if !local {
			if err := protocol.Prove(conn, []byte(s.config.Secret)); err != nil {
				return err
			}
		}
		return c.greet(greeting)
	})
	if errors.Is(err, netconn.ErrWrongSecret) {
		err = ErrRefused // another job has the port by now
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *connection) greet(greeting hello) (err error) {
	sent := time.Now()
	if err := c.send(greeting); err != nil {
		return err
	}
	c.welcome, err = netconn.ReadRecord[welcome](c, maxHello)
	c.ahead = c.welcome.Now.Sub(sent.Add(time.Since(sent) / 2))
	return err
}

// watchProcess calls ended when the peer's process has exited, if that is on this machine.
// A child that it has forked keeps its connections and listeners open.
func (s *Service) watchProcess(c *connection, id int, ended func()) (stop func()) {
	if s.members[id].SameProcess || !s.sharesNode(id) {
		return func() {}
	}
	var pid int // stays 0 on a failure, which leaves it to the heartbeats
	if local, ok := c.Conn.(*net.UnixConn); ok {
		pid, _ = sys.CheckUser(local)
	} else if conn, owner, err := dialLocal(s.alive, s.socket(id)); err == nil {
		pid = owner
		_ = conn.Close()
	}
	return sys.WatchProcess(pid, ended)
}

// handle serves one connection to its end.
func (s *Service) handle(_ context.Context, conn net.Conn) {
	c := &connection{Conn: conn}
	defer c.close()
	defer context.AfterFunc(s.alive, c.close)()
	greeting, err := s.receiveHello(c)
	if err != nil {
		return
	}
	if greeting.From != outsider {
		s.mu.Lock()
		s.learnOwnStatus(greeting.Yours)
		s.mu.Unlock()
	}
	reply := welcome{Version: protocol.Version, Now: time.Now()}
	if greeting.From != outsider && !s.expelled() {
		reply.Yours = s.status(greeting.From)
	}
	if c.send(reply) != nil {
		return
	}
	switch greeting.Purpose {
	case linking:
		if greeting.From != outsider && (reply.Yours == Alive || reply.Yours == Left) && !s.expelled() {
			s.mu.Lock()
			l := s.addLink(c, greeting.From)
			s.mu.Unlock()
			l.run()
		}
	case holding:
		_, _ = io.Copy(io.Discard, c)
	case asking:
		_ = c.send(s.answer(greeting.Question)) // the asker reports a failure
	case surveying:
		_ = c.send(s.survey(greeting.Question))
	default:
	}
}

func (s *Service) receiveHello(c *connection) (greeting hello, err error) {
	ctx, cancel := s.withinSilence(outsider)
	defer cancel()
	err = netconn.Within(ctx, c.close, func() (err error) {
		if local, ok := c.Conn.(*net.UnixConn); ok {
			_, err = sys.CheckUser(local)
		} else {
			err = protocol.Challenge(c, []byte(s.config.Secret))
		}
		if err == nil {
			greeting, err = netconn.ReadRecord[hello](c, maxHello)
		}
		return err
	})
	if err == nil && (greeting.From < outsider || greeting.From >= len(s.members) || greeting.From == s.config.ID) {
		err = errors.New("it is no other rank of this job")
	}
	return greeting, err
}
