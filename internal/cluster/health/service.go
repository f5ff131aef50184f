package health

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

const (
	// linkTimeout bounds the wait of Start. A link that takes longer is made in the background.
	linkTimeout = 2 * time.Second
	// leaveTimeout bounds the wait of a rank that leaves for its neighbours to confirm that.
	leaveTimeout = time.Second
	// flushTimeout bounds the wait for news to reach the kernel.
	flushTimeout = 100 * time.Millisecond
)

// Config is equal on all ranks, but for ID, Host and Logger.
type Config struct {
	// ID is this rank's number when the service starts. It keeps it when the job shrinks.
	ID int
	// Name is the job's, for people.
	Name string
	// Secret is random, and known only to the job's ranks.
	Secret string
	// Host is where to listen for other machines. It is unset in a job on one.
	Host    netip.Addr
	Silence time.Duration
	Logger  *slog.Logger
}

// Member is what the others must know of a rank.
type Member struct {
	Process
	Address netip.AddrPort
	// Machine is equal for ranks that talk over Unix sockets. Node is equal for those that
	// could, which differs in a job that is told to take the network.
	Machine, Node int
	SameProcess   bool
}

// Service is one rank's part of the failure detector. It lasts until its last [View] is closed.
//
// mu guards the fields below it and each link's queue. It is never held during I/O or a call
// of a subscriber or handler, and no other lock is taken under it but the notifier's.
type Service struct {
	config    Config
	listeners []net.Listener
	members   []Member
	statuses  []atomic.Uint32
	tree      tree
	watcher   watcher

	// alive ends when the service has left the job, and then running is awaited.
	alive   context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	servers []*netconn.Server
	// changed is notified after each change of a status, note or link.
	changed wait.Notifier
	// dialErr is why this rank's latest dial failed, if the cause is its own.
	dialErr atomic.Pointer[error]

	mu         sync.Mutex
	job        *View // the latest membership
	views      map[string]*View
	topics     map[string]*topic
	version    uint64 // of this rank's latest note
	lastExpiry time.Time
	lastProbes time.Time
	links      map[*link]struct{}
	peers      []peer
	neighbours []int
	leaving    bool
}

// Listen opens this rank's sockets. Give all ranks its Address, and then call Start or Abandon.
func Listen(config Config) (*Service, error) {
	s := &Service{config: config, views: map[string]*View{}, topics: map[string]*topic{}, links: map[*link]struct{}{}}
	local, err := net.Listen("unix", s.socket(config.ID))
	if err != nil {
		return nil, sys.Error("opening the health service's socket", err)
	}
	s.listeners = append(s.listeners, local)
	if config.Host.IsValid() {
		remote, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(config.Host, 0)))
		if err != nil {
			return nil, errors.Join(sys.Error("listening for other machines", err), local.Close())
		}
		s.listeners = append(s.listeners, remote)
	}
	return s, nil
}

// socketPrefix starts the name of each socket of this user's services. The job and the rank's id follow.
func socketPrefix() string { return fmt.Sprintf("@halyard/%d/health/", os.Geteuid()) }

func (s *Service) socket(id int) string {
	digest := sha256.Sum256([]byte(s.config.Secret))
	return fmt.Sprintf("%s%s%x/%d", socketPrefix(), nameDigest(s.config.Name), digest[:12], id)
}

func nameDigest(name string) string {
	digest := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%x", digest[:6])
}

// Address returns where other machines reach this rank, or the zero address.
func (s *Service) Address() netip.AddrPort {
	if remote, ok := s.listeners[len(s.listeners)-1].Addr().(*net.TCPAddr); ok {
		return netip.AddrPortFrom(s.config.Host.WithZone(""), remote.AddrPort().Port())
	}
	return netip.AddrPort{}
}

// Abandon closes a service that was not started.
func (s *Service) Abandon() {
	for _, listener := range s.listeners {
		_ = listener.Close() // nothing was sent on it
	}
}

// Start returns the view of all members, once this rank has its links or has waited a while
// for them. It fails only for this rank's own trouble, and the view must be closed even then.
func (s *Service) Start(ctx context.Context, members []Member) (*View, error) {
	s.members, s.tree = members, newTree(members)
	s.statuses, s.peers = make([]atomic.Uint32, len(members)), make([]peer, len(members))
	s.alive, s.stop = context.WithCancel(context.Background())
	ids := make([]int, len(members))
	for id := range ids {
		ids[id] = id
	}
	view := s.open("job", ids, s.config.ID)
	view.MakeJob()
	s.watcher.start(s)
	s.mu.Lock()
	s.mend(linkTimeout) // a rank that starts late needs no probing
	s.mu.Unlock()
	for _, listener := range s.listeners {
		s.servers = append(s.servers, netconn.Serve(listener, s.config.Logger, s.handle))
	}
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	if s.awaitNeighbours(ctx, func(p *peer) bool { return p.links > 0 }) != nil {
		return view, s.trouble()
	}
	return view, nil
}

func (s *Service) awaitNeighbours(ctx context.Context, done func(*peer) bool) error {
	return s.changed.Await(ctx, s.alive, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, id := range s.neighbours {
			if !done(&s.peers[id]) {
				return false
			}
		}
		return true
	})
}

// trouble says why this rank cannot make or take connections, if that is so.
func (s *Service) trouble() error {
	for _, server := range s.servers {
		if err := server.Err(); err != nil {
			return sys.Error("accepting a connection", err)
		}
	}
	if err := s.dialErr.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *Service) status(id int) Status { return Status(s.statuses[id].Load()) }

// expelled reports whether the others have counted this rank lost. Its news then counts for nothing.
func (s *Service) expelled() bool {
	own := s.status(s.config.ID)
	return own != Alive && own != Left
}

// flush waits briefly until all that this rank knows is with the kernel, since the caller may exit next.
func (s *Service) flush() {
	wait.AtMost(flushTimeout, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		for l := range s.links {
			if len(l.queue) > 0 || l.writing {
				return false
			}
		}
		return true
	})
}

// leave tells the neighbours, and ends the service. A neighbour that is leaving too does not
// confirm, so this rank turns to the next, and its last notes reach one that stays.
func (s *Service) leave() {
	s.mu.Lock()
	s.leaving = true
	if !s.expelled() {
		s.setStatus(s.config.ID, Left, nil)
	}
	s.mend(0)
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	_ = s.awaitNeighbours(ctx, func(p *peer) bool { return p.confirmed }) // the rest will count it as dead
	s.mu.Lock()
	s.stop() // under the lock, so that no goroutine starts after it
	s.mu.Unlock()
	for _, server := range s.servers {
		server.Close()
	}
	s.running.Wait()
}

// spawn starts a goroutine that must end with the service. The caller holds mu.
func (s *Service) spawn(run func()) {
	if s.alive.Err() == nil {
		s.running.Go(run)
	}
}
