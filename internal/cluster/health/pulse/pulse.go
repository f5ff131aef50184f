// Package pulse tells each rank of a group that spans machines which others are
// gone, and carries each rank's latest note to all.
//
// Every rank keeps one link, to the lowest rank that it can reach, which is then the
// relay and forwards every record. So links grow with the number of ranks, and no
// rank is needed for ever. Both ends of a link send something several times within
// the limit of silence.
package pulse

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

const (
	// MaxNote is the longest note, in bytes.
	MaxNote = 2 << 20
	// settleTime delays the next link, so that ranks that leave together do not dial each other in turn.
	settleTime = 100 * time.Millisecond
	// closeTimeout bounds Close.
	closeTimeout = time.Second
)

// Status is whether a rank is alive, and if not, why.
type Status uint8

// The statuses.
const (
	Alive Status = iota
	Left
	Died
	Silent
)

// ErrDied is the error for a rank whose connection or pipe ended before it had left.
var ErrDied = errs.New(errs.ErrPeerLost, "died, or ended without closing")

// Silenced is the error for a rank whose status is Silent.
func Silenced(limit time.Duration) error {
	return errs.New(errs.ErrPeerLost, "has been silent for %v (HALYARD_SILENCE): it is stopped, or it or its link is down", limit)
}

// Config is equal on all ranks, but for Rank, Host, Logger and OnChange.
type Config struct {
	Rank, Size int
	Host       netip.Addr // to listen on
	Secret     string
	Silence    time.Duration
	Logger     *slog.Logger
	// OnChange, if set, is called after each change of another rank's status or note. It must not block.
	OnChange func(rank int)
}

// Pulse is one rank's part. After Start, its methods are safe for concurrent use.
//
// A status changes only from Alive or to Left, and a note's version only grows. mu guards the
// fields below it and each link's unsent; it is never held during I/O or OnChange.
type Pulse struct {
	config    Config
	listener  *net.TCPListener
	server    *netconn.Server // nil until Start
	addresses []netip.AddrPort
	running   sync.WaitGroup

	// open ends when Close begins, and alive when it will wait no longer.
	open, alive       context.Context
	beginClose, abort context.CancelFunc

	// ready ends when this rank first has a link or is the relay.
	ready    context.Context
	setReady context.CancelFunc

	mu      sync.Mutex
	records []record
	links   map[*link]struct{}
	acked   map[int]bool // the ranks that acknowledged this rank's last frame
}

// record is what is known of one rank.
type record struct {
	Rank    int    `json:"rank"`
	Status  Status `json:"status,omitempty"`
	Version uint64 `json:"version,omitempty"` // of the note
	Note    []byte `json:"note,omitempty"`
}

// Listen opens this rank's port. Give all ranks its address, and then call Start.
func Listen(config Config) (*Pulse, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(config.Host, 0)))
	if err != nil {
		return nil, sys.Error("listening for other machines", err)
	}
	p := &Pulse{config: config, listener: listener, records: make([]record, config.Size), links: map[*link]struct{}{}, acked: map[int]bool{}}
	p.alive, p.abort = context.WithCancel(context.Background())
	p.open, p.beginClose = context.WithCancel(p.alive)
	p.ready, p.setReady = context.WithCancel(p.open)
	for rank := range p.records {
		p.records[rank].Rank = rank
	}
	return p, nil
}

// Address returns what the other ranks pass to Start.
func (p *Pulse) Address() []byte {
	port := p.listener.Addr().(*net.TCPAddr).AddrPort().Port()
	address, _ := netip.AddrPortFrom(p.config.Host.WithZone(""), port).MarshalBinary() // never fails
	return address
}

// Start takes every rank's address. It returns once this rank has a link or is the relay, or ctx ends.
func (p *Pulse) Start(ctx context.Context, address func(rank int) []byte) error {
	addresses := make([]netip.AddrPort, p.config.Size)
	for rank := range addresses {
		if err := addresses[rank].UnmarshalBinary(address(rank)); err != nil {
			return errs.New(errs.ErrInvalidArgument, "the address of rank %d is malformed: %w", rank, err)
		}
	}
	p.addresses = addresses
	p.server = netconn.Serve(p.listener, p.config.Logger, p.handle)
	p.running.Go(p.maintainLink)
	select {
	case <-p.ready.Done():
	case <-ctx.Done():
	}
	return nil
}

// Lookup returns what is known of a rank. The note must not be changed.
func (p *Pulse) Lookup(rank int) (Status, []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.records[rank].Status, p.records[rank].Note
}

// Post replaces this rank's note, of at most MaxNote bytes. It does not block.
func (p *Pulse) Post(note []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := &p.records[p.config.Rank]
	own.Note, own.Version = note, own.Version+1
	p.broadcast(own.Rank, nil)
}

// Sent reports whether all that this rank knows has been handed to the kernel.
func (p *Pulse) Sent() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		if len(l.unsent) > 0 || l.writing.Load() {
			return false
		}
	}
	return true
}

// broadcast queues a changed record on every link but the one that it came by. The caller holds mu.
func (p *Pulse) broadcast(rank int, from *link) {
	for l := range p.links {
		if l != from {
			l.queue(rank)
		}
	}
}

// merge applies records of other ranks. Left overrides Died and Silent, which are only inferred.
func (p *Pulse) merge(from *link, records ...record) {
	for _, r := range records {
		if r.Rank < 0 || r.Rank >= p.config.Size || r.Rank == p.config.Rank {
			continue
		}
		p.mu.Lock()
		known := &p.records[r.Rank]
		newNote, newStatus := r.Version > known.Version, r.Status != known.Status && (known.Status == Alive || r.Status == Left)
		if newNote {
			known.Version, known.Note = r.Version, r.Note
		}
		if newStatus {
			known.Status = r.Status
		}
		if newNote || newStatus {
			p.broadcast(r.Rank, from)
		}
		p.mu.Unlock()
		if (newNote || newStatus) && p.config.OnChange != nil {
			p.config.OnChange(r.Rank)
		}
	}
}

func (p *Pulse) isAlive(rank int) bool {
	status, _ := p.Lookup(rank)
	return status == Alive
}

func (p *Pulse) sleep(d time.Duration) (open bool) {
	select {
	case <-p.open.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// maintainLink links to each lower rank in turn, until that link ends. With none left, this rank
// is the relay, and marks as Silent the ranks that do not connect in time.
func (p *Pulse) maintainLink() {
	for rank := range p.config.Rank {
		if p.isAlive(rank) && p.dial(p.open, rank) && !p.sleep(settleTime) || p.open.Err() != nil {
			return
		}
	}
	p.setReady()
	timeout, cancel := p.withinSilence(p.open)
	defer cancel()
	<-timeout.Done()
	if p.open.Err() != nil {
		return
	}
	linked := make([]bool, p.config.Size)
	p.mu.Lock()
	for l := range p.links {
		linked[l.peer] = true
	}
	p.mu.Unlock()
	for rank, linked := range linked {
		if !linked {
			p.merge(nil, record{Rank: rank, Status: Silent})
		}
	}
}

// Close tells the others that this rank has left, and sends all its records to the
// lowest live rank. It waits for no call of theirs, and at most a second.
func (p *Pulse) Close() {
	if p.open.Err() != nil {
		return
	}
	defer time.AfterFunc(closeTimeout, p.abort).Stop()
	defer p.abort()
	p.mu.Lock()
	p.records[p.config.Rank].Status = Left
	p.broadcast(p.config.Rank, nil)
	p.beginClose()
	p.mu.Unlock()
	_ = p.listener.Close()
	if p.server != nil {
		p.server.Close()
	}
	p.running.Wait()
	for rank := range p.addresses {
		if p.isAlive(rank) && !p.acked[rank] {
			p.dial(p.alive, rank)
		}
		if p.acked[rank] || p.alive.Err() != nil {
			return
		}
	}
}
