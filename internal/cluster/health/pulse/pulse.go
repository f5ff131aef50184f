// Package pulse tells each rank of a group that spans machines which others are
// gone, and carries each rank's latest note to all.
//
// Every rank keeps one link, to the lowest rank that it can reach, which is then the
// centre and passes everything on. So links grow with the number of ranks, and no
// rank is needed for ever. Both ends of a link send something several times within
// the limit of silence.
package pulse

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
)

const (
	// MaxNote is the longest note, in bytes.
	MaxNote = 2 << 20
	// settleTime spares ranks that leave together from following each other in turn.
	settleTime = 100 * time.Millisecond
	// farewellLimit bounds Close.
	farewellLimit = time.Second
)

// Fate is what has become of a rank.
type Fate uint8

// The fates.
const (
	There Fate = iota
	Left
	Died
	Silent
)

// Silenced is the error for a rank whose fate is Silent.
func Silenced(limit time.Duration) error {
	return errs.New(errs.ErrPeerLost, "has been silent for %v (HALYARD_SILENCE): it is stopped, or it or its link is down", limit)
}

// Config is equal on all ranks, but for Rank, Host and OnChange.
type Config struct {
	Rank, Size int
	Host       netip.Addr // to listen on
	Secret     string
	Silence    time.Duration
	// OnChange, if set, is called after each change of another rank's fate or note. It must not block.
	OnChange func(rank int)
}

// Pulse is one rank's part.
type Pulse struct {
	config    Config
	listener  *net.TCPListener
	addresses []netip.AddrPort
	running   sync.WaitGroup
	changes   atomic.Uint64

	// open ends when Close begins, and alive when it will wait no longer.
	open, alive        context.Context
	beginClose, giveUp context.CancelFunc

	// placed ends when this rank first has a link or is the centre.
	placed context.Context
	place  context.CancelFunc

	mu      sync.Mutex
	records []record
	links   map[*link]struct{}
	heirs   map[int]bool // the ranks that took all our records as we closed
}

// record is what is known of one rank.
type record struct {
	Rank    int    `json:"rank"`
	Fate    Fate   `json:"fate,omitempty"`
	Version uint64 `json:"version,omitempty"` // of the note
	Note    []byte `json:"note,omitempty"`
}

// Listen opens this rank's port. Give all ranks its address, and then call Start.
func Listen(config Config) (*Pulse, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(config.Host, 0)))
	if err != nil {
		return nil, sys.Error("listening for other machines", err)
	}
	p := &Pulse{config: config, listener: listener, records: make([]record, config.Size), links: map[*link]struct{}{}, heirs: map[int]bool{}}
	p.alive, p.giveUp = context.WithCancel(context.Background())
	p.open, p.beginClose = context.WithCancel(p.alive)
	p.placed, p.place = context.WithCancel(p.open)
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

// Start takes every rank's address. It returns once this rank has a link or is the centre, or ctx ends.
func (p *Pulse) Start(ctx context.Context, address func(rank int) []byte) error {
	addresses := make([]netip.AddrPort, p.config.Size)
	for rank := range addresses {
		if err := addresses[rank].UnmarshalBinary(address(rank)); err != nil {
			return errs.New(errs.ErrInvalidArgument, "the address of rank %d is malformed: %w", rank, err)
		}
	}
	p.addresses = addresses
	p.running.Go(p.accept)
	p.running.Go(p.follow)
	select {
	case <-p.placed.Done():
	case <-ctx.Done():
	}
	return nil
}

// Look returns what is known of a rank. The note must not be changed.
func (p *Pulse) Look(rank int) (Fate, []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.records[rank].Fate, p.records[rank].Note
}

// Changes grows with each change that Look can show. It takes no lock.
func (p *Pulse) Changes() uint64 { return p.changes.Load() }

// Post replaces this rank's note, of at most MaxNote bytes. It does not block.
func (p *Pulse) Post(note []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := &p.records[p.config.Rank]
	own.Note, own.Version = note, own.Version+1
	p.spread(own.Rank, nil)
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

// spread queues a changed record on every link but the one that it came by. The caller holds mu.
func (p *Pulse) spread(rank int, from *link) {
	p.changes.Add(1)
	for l := range p.links {
		if l != from {
			l.queue(rank)
		}
	}
}

// learn merges news of other ranks. A departure stands over a guess that the rank was lost.
func (p *Pulse) learn(from *link, news ...record) {
	for _, r := range news {
		if r.Rank < 0 || r.Rank >= p.config.Size || r.Rank == p.config.Rank {
			continue
		}
		p.mu.Lock()
		known := &p.records[r.Rank]
		newNote, newFate := r.Version > known.Version, r.Fate != known.Fate && (known.Fate == There || r.Fate == Left)
		if newNote {
			known.Version, known.Note = r.Version, r.Note
		}
		if newFate {
			known.Fate = r.Fate
		}
		if newNote || newFate {
			p.spread(r.Rank, from)
		}
		p.mu.Unlock()
		if (newNote || newFate) && p.config.OnChange != nil {
			p.config.OnChange(r.Rank)
		}
	}
}

func (p *Pulse) isThere(rank int) bool {
	fate, _ := p.Look(rank)
	return fate == There
}

func (p *Pulse) accept() {
	for {
		conn, err := p.listener.Accept()
		switch {
		case err == nil:
			p.running.Go(func() { p.answer(conn) })
		case errors.Is(err, net.ErrClosed) || !p.sleep(settleTime): // descriptors may be free again by then
			return
		}
	}
}

func (p *Pulse) sleep(d time.Duration) (open bool) {
	select {
	case <-p.open.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// follow links to each lower rank in turn, for as long as it lasts, and then is the centre.
func (p *Pulse) follow() {
	for rank := range p.config.Rank {
		if p.isThere(rank) && p.dial(p.open, rank) && !p.sleep(settleTime) || p.open.Err() != nil {
			return
		}
	}
	p.place()
	gathering, cancel := p.withinSilence(p.open)
	defer cancel()
	if <-gathering.Done(); p.open.Err() != nil {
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
			p.learn(nil, record{Rank: rank, Fate: Silent})
		}
	}
}

// Close tells the others that this rank has left, and hands all that it knows to the
// rank that they will ask. It waits for no call of theirs, and at most a second.
func (p *Pulse) Close() {
	if p.open.Err() != nil {
		return
	}
	defer time.AfterFunc(farewellLimit, p.giveUp).Stop()
	defer p.giveUp()
	p.mu.Lock()
	p.records[p.config.Rank].Fate = Left
	p.spread(p.config.Rank, nil)
	p.beginClose()
	p.mu.Unlock()
	_ = p.listener.Close()
	p.running.Wait()
	for rank := range p.addresses {
		if p.isThere(rank) && !p.heirs[rank] {
			p.dial(p.alive, rank)
		}
		if p.heirs[rank] || p.alive.Err() != nil {
			return
		}
	}
}
