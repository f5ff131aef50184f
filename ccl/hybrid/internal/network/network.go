// Package network moves data between the ranks of different islands, on the thread of its caller.
//
// Two ranks share an ordered stream of bytes for each [Channel]. On TCP it is a socket, which the
// kernel fills from and empties into the callers' own memory. On RDMA and shared memory it is an
// inbox at each end, which the other writes through package p2p. Neither has a rendezvous, and
// neither calls a device's driver.
package network

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
)

// Channel is an order in which messages match.
type Channel uint8

// The channels.
const (
	Collectives Channel = iota
	// Messages is for Send and Recv, which need not be in order with collectives.
	Messages
	// Bulk is for the long messages of collectives.
	Bulk
	channels
)

// Config describes one rank.
type Config struct {
	Group *job.Group
	// Device is the rank's own, and Host the CPU.
	Device, Host *device.Device
	Transport    p2p.Transport
	Logger       *slog.Logger
	// Islands has the ranks of each. Those of one island exchange nothing here.
	Islands [][]int
	// AreNeighbours reports whether most of two ranks' collective data passes between them. It is symmetric.
	AreNeighbours func(a, b int) bool
	// StageBytes is the size of the device memory that direct messages pass through.
	StageBytes int
	// Err says why the communicator has failed, and Lost that a rank is gone.
	Err  func() error
	Lost func(rank int) error
}

// Network is one rank's connections. One goroutine at a time may post and wait.
type Network struct {
	life     lifetime.Handle
	config   Config
	rank     int
	islandOf []int
	offers   []offer
	onlyTCP  bool
	sockets  *sockets
	inboxes  *inboxes // nil if this rank requires TCP

	conns   [][channels]conn // by rank
	pending []operation
	pass    uint64
	// alone is the policy of a wait on sockets, and helped that of one which needs other goroutines.
	alone, helped wait.Policy

	awaited []atomic.Bool  // by rank, during a long wait
	used    [3]atomic.Bool // by place in transports
	steps   atomic.Uint64
	sent    atomic.Uint64
}

var transports = [...]p2p.Transport{p2p.OFI, p2p.SHM, p2p.TCP}

// offer is how a rank can be reached.
type offer struct {
	Address string `json:"address"`
	Token   string `json:"token"`
	// Fabric and SocketDir say that its engine may do better than TCP with another machine, and Only that it must.
	Fabric    bool          `json:"fabric,omitempty"`
	SocketDir bool          `json:"socket_dir,omitempty"`
	Only      p2p.Transport `json:"only,omitempty"`
	GPU       bool          `json:"gpu,omitempty"`
}

// New is collective, with one result for all. No two ranks connect before they have to.
func New(ctx context.Context, config Config) (*Network, error) {
	group := config.Group
	n := &Network{
		config: config, rank: group.Rank(), islandOf: make([]int, group.Size()),
		conns: make([][channels]conn, group.Size()), awaited: make([]atomic.Bool, group.Size()),
	}
	for island, ranks := range config.Islands {
		for _, rank := range ranks {
			n.islandOf[rank] = island
		}
	}
	n.alone.Among(n.rank, group.Size(), group.SameProcess)
	n.helped.Goroutines, n.helped.Processes = true, true
	n.life.Init("network", config.Device.Options().CloseTimeout)
	if err := n.setUp(ctx); err != nil {
		return nil, n.life.Fail(err)
	}
	return n, nil
}

func (n *Network) setUp(ctx context.Context) error {
	mine, err := n.listen()
	data, _ := json.Marshal(mine) // it is plain data
	gathered, err := n.config.Group.Exchange(ctx, "hybrid: addresses", job.Parcel{Data: data}, err)
	if err != nil {
		return err
	}
	n.offers = make([]offer, len(gathered))
	for rank, part := range gathered {
		if err := json.Unmarshal(part.Data, &n.offers[rank]); err != nil {
			return errs.New(errs.ErrInvalidArgument, "the address of rank %d is malformed: %w", rank, err)
		}
	}
	if slices.ContainsFunc(n.offers, func(o offer) bool { return o.Only == p2p.TCP }) {
		n.Stop() // one rank's variable decides for all
		n.onlyTCP = true
		return nil
	}
	return n.inboxes.setUp(ctx)
}

func (n *Network) listen() (mine offer, err error) {
	n.sockets, err = listen(n)
	if err != nil {
		return mine, err
	}
	n.life.Defer(n.sockets.close)
	mine = offer{Address: n.sockets.address, Token: n.sockets.token, GPU: !n.config.Device.Info().HostAccessible}
	return mine, n.openEngine(&mine)
}

// usesInbox reports whether two ranks reach each other through their engines. It is symmetric.
func (n *Network) usesInbox(a, b int) bool {
	x, y, group := &n.offers[a], &n.offers[b], n.config.Group
	switch {
	case n.islandOf[a] == n.islandOf[b] || n.onlyTCP:
		return false
	default:
		return x.Only != "" || y.Only != "" || group.Machine(a) == group.Machine(b) || x.Fabric && y.Fabric || x.SocketDir && y.SocketDir
	}
}

func (n *Network) connTo(peer int, channel Channel) conn {
	c := &n.conns[peer][channel]
	switch {
	case *c != nil:
	case !n.usesInbox(n.rank, peer):
		*c = &socket{sockets: n.sockets, peer: peer, channel: channel}
	case channel == Bulk: // one inbox does for both
		*c = n.connTo(peer, Collectives)
	default:
		*c = n.inboxes.open(peer, channel)
	}
	return *c
}

// Route says how data reaches a rank of another island. It may connect, and any goroutine may call it.
func (n *Network) Route(ctx context.Context, peer int) (p2p.Route, error) {
	if n.usesInbox(n.rank, peer) {
		return n.inboxes.route(ctx, peer)
	}
	reason := "the ranks share no machine, and not both have an RDMA NIC"
	if n.onlyTCP {
		reason = "tcp is required"
	}
	return p2p.Route{Transport: p2p.TCP, Path: p2p.Sockets, Reason: reason}, nil
}

func (n *Network) noteUse(transport p2p.Transport) {
	if i := slices.Index(transports[:], transport); i >= 0 {
		n.used[i].Store(true)
	}
}

// Transports names, in order, those that have carried data.
func (n *Network) Transports() (names []p2p.Transport) {
	for i, name := range transports {
		if n.used[i].Load() {
			names = append(names, name)
		}
	}
	return names
}

// Totals counts the calls of [Network.Wait] that had work, and the bytes of data that were sent.
func (n *Network) Totals() (steps, sent uint64) { return n.steps.Load(), n.sent.Load() }

// Awaits reports whether a long wait is for the rank.
func (n *Network) Awaits(rank int) bool { return n.awaited[rank].Load() }

// Starved is for a periodic check by one goroutine at a time. It returns an error once this rank has
// been unable to accept a connection for a while. Peers would only see a wait, and blame each other.
func (n *Network) Starved() error {
	err := n.sockets.server.Stuck()
	if n.inboxes != nil {
		err = cmp.Or(err, n.inboxes.mesh.Starved())
	}
	return err
}

// Stop follows a failure. It fails the pending writes, and keeps peers out of this rank's memory.
func (n *Network) Stop() {
	if n.inboxes != nil {
		_ = n.inboxes.mesh.Close() // Close tries again
	}
}

// Close follows the last wait. If it fails, it may be called again.
func (n *Network) Close() error { return n.life.Close() }
