package network

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

var protocol = netconn.Protocol{Name: "collective", Magic: [4]byte{'H', 'Y', 'C', 'O'}, Version: 1}

// hello follows the handshake, and the listener returns it.
type hello struct {
	Rank    int     `json:"rank"`
	Channel Channel `json:"channel"`
}

const (
	maxHello = 256
	// lingerFor bounds how long Close waits for the peers' kernels to take what was sent.
	lingerFor = time.Second
)

// sockets makes a rank's TCP connections. That of Collectives serves both directions, so that
// acknowledgements travel with data, and the lower rank dials. On the other channels each sender dials
// its own: it need not wait for the receiver's call, and BBR halves the speed of a socket that is busy both ways.
type sockets struct {
	network        *Network
	address, token string
	server         *netconn.Server
	ends           [][channels][2]end // by rank; inbound and outbound

	closing context.Context //nolint:containedctx // dials outlive the calls that begin them
	cancel  context.CancelFunc
	dials   sync.WaitGroup

	// These belong to the goroutine that waits.
	buffer []byte
	polled []unix.PollFd
	vector [2]unix.Iovec
	packet unix.Msghdr
}

// end is a connection's descriptor. Go's poller does not have it, since that would wake a thread for every packet.
type end struct {
	fd      atomic.Int32 // plus 1
	failure atomic.Pointer[error]
	// connecting is set during the last step of a handshake, after which the peer may send and go.
	connecting atomic.Bool
	dialled    bool
}

func listen(n *Network) (*sockets, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(n.config.Group.Host().String(), "0"))
	if err != nil {
		return nil, sys.Error("cannot listen", err)
	}
	s := &sockets{network: n, address: listener.Addr().String(), token: rand.Text(), ends: make([][channels][2]end, len(n.conns))}
	s.closing, s.cancel = context.WithCancel(context.Background())
	s.server = netconn.Serve(listener, n.config.Logger, s.admit)
	return s, nil
}

// within bounds a handshake, later than the job would name a rank that is silent.
func (s *sockets) within(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, 2*s.network.config.Group.Silence())
}

func (s *sockets) admit(ctx context.Context, conn net.Conn) {
	defer func() { _ = conn.Close() }() // the end has a descriptor of its own
	ctx, cancel := s.within(ctx)
	defer cancel()
	err := netconn.Within(ctx, netconn.Expire(conn), func() error {
		if err := protocol.Challenge(conn, []byte(s.token)); err != nil {
			return err
		}
		h, err := netconn.ReadRecord[hello](conn, maxHello)
		if err != nil {
			return err
		}
		if h.Rank < 0 || h.Rank >= len(s.ends) || h.Channel >= channels {
			return errs.New(errs.ErrInvalidArgument, "there is no rank %d with a channel %d", h.Rank, h.Channel)
		}
		e := s.endFor(h.Rank, h.Channel, false)
		e.connecting.Store(true)
		defer e.connecting.Store(false)
		if err := netconn.WriteRecord(conn, h); err != nil {
			return err
		}
		return e.adopt(conn)
	})
	if err != nil {
		s.network.config.Logger.Debug("refused a connection", "from", conn.RemoteAddr(), "error", err)
	}
}

func (s *sockets) endFor(peer int, channel Channel, outgoing bool) *end {
	if outgoing && channel != Collectives {
		return &s.ends[peer][channel][1]
	}
	return &s.ends[peer][channel][0]
}

func (e *end) adopt(conn net.Conn) error {
	err := sys.WithFD(conn.(*net.TCPConn), func(fd int) error {
		netconn.StopPacing(fd)
		own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil && !e.fd.CompareAndSwap(0, int32(own)+1) {
			return unix.Close(own)
		}
		return sys.Error("cannot keep a connection", err)
	})
	if err != nil {
		e.failure.Store(&err)
	}
	return err
}

// connect begins to dial if that falls to this rank, and says why the end will never connect.
func (s *sockets) connect(peer int, channel Channel, outgoing bool) error {
	e := s.endFor(peer, channel, outgoing)
	if failure := e.failure.Load(); failure != nil {
		return *failure
	}
	if dials := channel == Collectives && s.network.rank < peer || channel != Collectives && outgoing; dials && !e.dialled {
		e.dialled = true
		s.startDial(e, peer, channel)
	}
	return nil
}

func (s *sockets) startDial(e *end, peer int, channel Channel) {
	s.dials.Go(func() {
		err := s.dial(e, peer, channel)
		if err == nil {
			return
		}
		if own := sys.Error("this process lacks the resources to dial a peer", err); errors.Is(own, errs.ErrOutOfMemory) {
			err = own
		} else {
			err = errs.New(errs.ErrPeerLost, "cannot be reached: %w", err)
		}
		e.failure.Store(&err)
	})
}

func (s *sockets) dial(e *end, peer int, channel Channel) error {
	ctx, cancel := s.within(s.closing)
	defer cancel()
	theirs := &s.network.offers[peer]
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", theirs.Address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // the end has a descriptor of its own
	return netconn.Within(ctx, netconn.Expire(conn), func() error {
		if err := protocol.Prove(conn, []byte(theirs.Token)); err != nil {
			return err
		}
		e.connecting.Store(true)
		defer e.connecting.Store(false)
		if err := netconn.WriteRecord(conn, hello{s.network.rank, channel}); err != nil {
			return err
		}
		if _, err := netconn.ReadRecord[hello](conn, maxHello); err != nil {
			return err
		}
		return e.adopt(conn)
	})
}

// close lingers since a container's network may end with its process, and take unsent data along.
func (s *sockets) close() error {
	s.cancel()
	s.server.Close()
	s.dials.Wait()
	deadline := time.Now().Add(lingerFor)
	for peer := range s.ends {
		for channel := range channels {
			for _, outgoing := range [...]bool{false, true} {
				if fd := int(s.endFor(peer, channel, outgoing).fd.Swap(0)) - 1; fd >= 0 {
					wait.AtMost(time.Until(deadline), func() bool { return s.network.config.Err() != nil || !hasUnsent(fd) })
					_ = unix.Close(fd) // it is gone whatever that returns
				}
			}
		}
	}
	return nil
}

func hasUnsent(fd int) bool {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && info.State == unix.BPF_TCP_ESTABLISHED && info.Notsent_bytes > 0
}
