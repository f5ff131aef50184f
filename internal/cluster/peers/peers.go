// Package peers gives the ranks of a group a transfer engine each, and finds a peer
// by its rank. No two ranks connect before they have to.
package peers

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
)

// Options tunes the engine.
type Options struct {
	Transport    p2p.Transport
	CloseTimeout time.Duration
	Logger       *slog.Logger
	// Near is the accelerator to choose a NIC by.
	Near   device.BusID
	Forbid []p2p.Path
	// Prepare, if set, registers the regions that all ranks are to know by name.
	Prepare func(*p2p.Engine) error
}

// Mesh is one rank's engine and its peers. An entry of peers is set once. adding guards
// callers, and is taken before the engine's locks.
type Mesh struct {
	*p2p.Engine
	metadata []job.Parcel
	peers    []atomic.Pointer[p2p.Peer]

	starved int

	adding  sync.Mutex
	callers map[string]*p2p.Peer // the first of each name to connect
}

// New is Open and Join.
func New(ctx context.Context, group *job.Group, options Options) (*Mesh, error) {
	m, err := Open(group, options)
	if err != nil {
		_, err = group.Exchange(ctx, joinStep, job.Parcel{}, err)
		return nil, err
	}
	if options.Prepare != nil {
		err = options.Prepare(m.Engine)
	}
	if err := m.Join(ctx, group, err); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// Open is local, and ignores [Options.Prepare].
func Open(group *job.Group, options Options) (*Mesh, error) {
	host := group.Host().String()
	engine, err := p2p.Open(p2p.Options{
		Name: strconv.Itoa(group.Rank()), Listen: host, Advertise: host, Transport: options.Transport, Near: options.Near,
		ConnectTimeout: 2 * group.Silence(), PeerTimeout: 2 * group.Silence(), // so that the job, whose error names the rank, notices first
		CloseTimeout: options.CloseTimeout, Logger: options.Logger, Forbid: options.Forbid,
	})
	if err != nil {
		return nil, err
	}
	return &Mesh{Engine: engine, peers: make([]atomic.Pointer[p2p.Peer], group.Size()), callers: map[string]*p2p.Peer{}}, nil
}

const joinStep = "engines"

// Join makes the engines and their named regions known. It is collective, and fails on all ranks if one passes a failure.
func (m *Mesh) Join(ctx context.Context, group *job.Group, failure error) (err error) {
	var mine job.Parcel
	if failure == nil {
		mine.Data = m.Metadata()
	}
	m.metadata, err = group.Exchange(ctx, joinStep, mine, failure)
	return err
}

// starvedChecks is about a second of the health service's checks.
const starvedChecks = 40

// Starved is for a periodic check by one goroutine at a time. It returns an error once this rank has
// been unable to accept a connection for a while. Peers would only see a wait, and blame each other.
func (m *Mesh) Starved() error {
	err := m.AcceptErr()
	if err == nil {
		m.starved = 0
		return nil
	}
	m.starved++
	if m.starved < starvedChecks {
		return nil
	}
	return err
}

// Peer returns the same peer for a rank each time, even once it is lost. Until then it
// has the keys of the rank's named regions.
func (m *Mesh) Peer(rank int) (*p2p.Peer, error) {
	if peer := m.peers[rank].Load(); peer != nil {
		return peer, nil
	}
	m.adding.Lock()
	defer m.adding.Unlock()
	peer, err := m.AddPeer(m.metadata[rank].Data)
	if err != nil {
		return nil, err
	}
	// A rank that has connected, sent and left is a new peer now, but its messages are the old one's.
	for event, ok := m.Events().Poll(); ok; event, ok = m.Events().Poll() {
		if name := event.Peer.Name(); m.callers[name] == nil {
			m.callers[name] = event.Peer
		}
	}
	m.peers[rank].CompareAndSwap(nil, cmp.Or(m.callers[strconv.Itoa(rank)], peer))
	return m.peers[rank].Load(), nil
}
