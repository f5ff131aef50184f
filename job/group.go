package job

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// Group is one rank's membership in a job, or in a part of one. It serves one
// collective call at a time; a second one meanwhile fails with [errs.ErrBusy].
// Close, Subgroup and the methods that take no context may be called from any goroutine.
type Group struct {
	config
	subscription // unset until a new job has its health service
	life         lifetime.Handle
	where        placement
	conn         net.Conn
	hub          *hub // on rank 0
	warning      warning
	accepting    atomic.Pointer[netconn.Server] // the hub's
	waitingIn    atomic.Pointer[health.Round]
	admitting    atomic.Pointer[health.Round] // a Grow, which polls in rounds that are each too short to show
	changes      changes
	offers       offers

	// calling is held for a whole call, and guards the fields below. It is only ever tried.
	calling   sync.Mutex
	round     uint64
	firstLost int   // the first lost rank that the hub has reported, or else 0
	broken    error // why the connection is of no more use
}

func newGroup(cfg config) *Group {
	g := &Group{config: cfg, where: placement{localRank: cfg.rank, host: loopback}}
	g.life.Init("group", 0)
	return g
}

// Rank returns this rank's number, from 0 to Size-1.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks.
func (g *Group) Size() int { return g.size }

// SameProcess reports whether the rank runs in this process.
func (g *Group) SameProcess(rank int) bool {
	return rank >= 0 && rank < g.size && g.view().Member(rank).SameProcess
}

// Name returns the name of the job, by which newcomers find it and halyard status lists it.
// A job that was given none has a random one.
func (g *Group) Name() string { return g.contact.Name }

// String keeps the secret out of logs.
func (g *Group) String() string { return fmt.Sprintf("rank %d of %d", g.rank, g.size) }

// Barrier returns when every rank has called it.
func (g *Group) Barrier(ctx context.Context) error {
	_, err := g.exchange(ctx, "Barrier", Parcel{}, nil)
	return errs.Wrap("Barrier", "", err)
}

// Vote returns nil if every rank passes nil. Otherwise every rank gets the failure
// of the lowest rank that had one, as an [*errs.RankError].
func (g *Group) Vote(ctx context.Context, failure error) error {
	_, err := g.exchange(ctx, "Vote", Parcel{}, failure)
	return err
}

// AllGather returns every rank's data, by rank. Lengths may differ.
func (g *Group) AllGather(ctx context.Context, data []byte) ([][]byte, error) {
	parcels, err := g.exchange(ctx, "AllGather", Parcel{Data: data}, nil)
	if err != nil {
		return nil, errs.Wrap("AllGather", "", err)
	}
	all := make([][]byte, g.size)
	for rank, parcel := range parcels {
		all[rank] = parcel.Data
	}
	return all, nil
}

// Broadcast returns the root's data on every rank.
func (g *Group) Broadcast(ctx context.Context, data []byte, root int) ([]byte, error) {
	if g.rank != root {
		data = nil
	}
	parcels, err := g.exchange(ctx, fmt.Sprintf("Broadcast from %d", root), Parcel{Data: data}, g.checkRank(root))
	if err != nil {
		return nil, errs.Wrap("Broadcast", "", err)
	}
	return parcels[root].Data, nil
}

func (g *Group) checkRank(rank int) error {
	if rank < 0 || rank >= g.size {
		return errs.New(errs.ErrInvalidArgument, "a group of %d has no rank %d", g.size, rank)
	}
	return nil
}

// Parcel is one rank's part in an [Group.Exchange].
type Parcel struct {
	Data []byte
	File *os.File // optional, and only on one machine
}

// Exchange is one step of a collective set-up: a vote and an all-gather in one,
// with descriptors. Ranks must name the step alike. If any passes a failure, all
// return it as [Group.Vote] does. Otherwise each gets every rank's parcel, its own
// included, and must close the files in them. The file passed in stays the caller's.
func (g *Group) Exchange(ctx context.Context, step string, mine Parcel, failure error) ([]Parcel, error) {
	return g.exchange(ctx, fmt.Sprintf("%.200q", step), mine, failure)
}

// Close leaves the group, ending any call in progress here. The other ranks' calls
// fail from now on. Their watches report it lost once its own watches are closed.
func (g *Group) Close() error {
	g.life.Refuse()
	if view := g.view(); view != nil {
		view.Leave()
	}
	if g.conn != nil {
		_ = g.conn.Close() // may be closed already
	}
	if g.hub != nil {
		g.hub.close()
	}
	return errs.Wrap("Close", "", g.life.Close())
}
