package job

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// subscription is embedded in a group, so that the packages above find its view of the health service.
type subscription = health.Handle

func (g *Group) view() *health.View { return health.Of(g) }

// startHealth starts the health service of a new job, which every group made from it shares.
func (g *Group) startHealth(ctx context.Context) error {
	cfg := health.Config{ID: g.rank, Name: g.contact.Name, Secret: string(g.key()), Silence: g.silence, Logger: g.logger}
	if g.Machines() > 1 {
		cfg.Host = g.where.host
	}
	service, err := health.Listen(cfg)
	var mine Parcel
	if err == nil {
		mine.Data = describeProcess(service.Address())
	}
	parcels, err := g.exchange(ctx, "Join", mine, err)
	var members []health.Member
	if err == nil {
		members, err = g.readMembers(parcels)
	}
	if err != nil {
		if service != nil {
			service.Abandon()
		}
		return err
	}
	view, err := service.Start(ctx, members)
	g.subscribe(view)
	g.watchHub()
	return g.Vote(ctx, err)
}

// describeProcess is not JSON, since every rank reads every rank's.
func describeProcess(address netip.AddrPort) []byte {
	host, _ := os.Hostname() // it is only shown
	text, _ := address.MarshalText()
	return []byte(strings.Join([]string{sys.ProcessToken(), strconv.Itoa(os.Getpid()), string(text), host}, " "))
}

func (g *Group) readMembers(parcels []Parcel) ([]health.Member, error) {
	members := make([]health.Member, len(parcels))
	for rank, parcel := range parcels {
		m, fields := &members[rank], strings.SplitN(string(parcel.Data), " ", 4)
		if len(fields) != 4 || m.Address.UnmarshalText([]byte(fields[2])) != nil {
			return nil, invalid("the address of rank %d is malformed", rank)
		}
		m.SameProcess, m.Host = fields[0] == sys.ProcessToken(), fields[3]
		m.PID, _ = strconv.Atoi(fields[1]) // it is only shown
		m.Machine = g.Machine(rank)
		if g.where.nodes != nil {
			m.Node = g.where.nodes[rank]
		}
	}
	return members, nil
}

// subscribe gives the group its view, which it closes with its last watch.
func (g *Group) subscribe(view *health.View) {
	health.Bind(g, view)
	stop := view.Handle(health.RoundHandler, func(about int, _ json.RawMessage) any {
		if round := cmp.Or(g.admitting.Load(), g.waitingIn.Load()); round != nil && about == g.rank {
			return round
		}
		return nil
	})
	stopOffers := view.Handle(offerHandler, g.offers.answer)
	g.life.Defer(func() error { stop(); stopOffers(); view.Close(); return nil })
}

// The result of a round must still arrive from a rank 0 that has exited right after it.
const (
	hangUpDelay = 100 * time.Millisecond
	// networkHangUpDelay allows for packets that are sent again.
	networkHangUpDelay = time.Second
)

// watchHub ends the connection to a lost rank, which stays open if that is only silent or has forked.
// It follows bootstrap, after which the hub's members do not change.
func (g *Group) watchHub() {
	view, handled := g.view(), map[int]bool{}
	check := func(rank int) {
		status := view.Status(rank)
		switch {
		case status == health.Alive || handled[rank]:
			return
		case g.hub != nil && view.Status(g.rank) == health.Alive:
			hangUp(g.hub.members[rank], hangUpDelay)
		case rank != 0:
			return
		case status.Ended() && g.address != "":
			hangUp(g.conn, networkHangUpDelay)
		default:
			hangUp(g.conn, hangUpDelay)
		}
		handled[rank] = true
	}
	stop := view.OnChange(func() {
		check(0)
		for _, rank := range view.Suspects() {
			check(rank)
		}
	})
	g.life.Defer(func() error { stop(); return nil })
}

// hangUp ends the connection after the delay, or later if data keeps coming. It does nothing to a closed one.
func hangUp(conn net.Conn, delay time.Duration) {
	time.AfterFunc(delay, func() {
		if netconn.HasReceived(conn, delay) {
			hangUp(conn, delay)
		} else {
			netconn.Shutdown(conn)
		}
	})
}

// explain returns the error for a rank that is known to be gone.
func (g *Group) explain(rank int) error {
	if g.view() == nil {
		return &errs.RankError{Rank: rank, Err: health.ErrDied}
	}
	return g.view().Explain(rank)
}

// anyLost returns an error if the group is closed or any rank is gone.
func (g *Group) anyLost() error {
	err := g.life.Err()
	for _, rank := range g.view().Suspects() {
		if err == nil {
			err = g.view().Lost(rank)
		}
	}
	return err
}

// Watch tells which ranks of a group are gone. It is for waits outside the group's
// own calls, and stays valid when the group is closed.
type Watch struct {
	subscription
	life  lifetime.Handle
	group *Group
}

// Watch begins to watch the group's ranks.
func (g *Group) Watch() (*Watch, error) {
	w := &Watch{subscription: g.subscription, group: g}
	if err := g.life.Adopt(&w.life, "watch"); err != nil {
		return nil, errs.Wrap("Watch", "", err)
	}
	g.view().Retain()
	w.life.Defer(func() error { g.view().Close(); return nil })
	return w, nil
}

// Lost returns nil while the rank is there, and an error of class [errs.ErrPeerLost] within
// milliseconds of its death or leaving, or once it has been silent for too long. It waits for
// no other rank. A silent rank may be suspended, and write to shared memory when it resumes.
func (w *Watch) Lost(rank int) error {
	if err := errors.Join(w.life.Err(), w.group.checkRank(rank)); err != nil {
		return errs.Wrap("Lost", "", err)
	}
	return w.group.view().Lost(rank)
}

// Close ends the watch.
func (w *Watch) Close() error { return errs.Wrap("Close", "", w.life.Close()) }
