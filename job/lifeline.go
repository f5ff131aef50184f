package job

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/health/lifeline"
	"github.com/halyard/halyard/internal/cluster/health/pulse"
)

var errLeft = errs.New(errs.ErrPeerLost, "has left the group")

// shareLifelines gives every rank the means to see that this one is gone.
func (g *Group) shareLifelines(ctx context.Context) error {
	if g.address != "" || g.Machines() > 1 {
		return g.shareHeartbeats(ctx)
	}
	return g.sharePipes(ctx)
}

func (g *Group) sharePipes(ctx context.Context) error {
	watched, own, err := os.Pipe()
	defer sys.CloseFiles(watched)
	parcels, err := g.shareLifeline(ctx, Parcel{File: watched}, sys.Error("pipe", err))
	if err != nil {
		sys.CloseFiles(own)
		return err
	}
	files := make([]*os.File, len(parcels))
	for rank, parcel := range parcels {
		files[rank] = parcel.File
	}
	g.lifelines = lifeline.NewPipes(own, files)
	return nil
}

func (g *Group) shareHeartbeats(ctx context.Context) error {
	var p *pulse.Pulse
	p, err := pulse.Listen(pulse.Config{
		Rank: g.rank, Size: g.size, Host: g.where.host, Secret: string(g.key()), Silence: g.silence, Logger: g.logger,
		OnChange: func(rank int) {
			if status, _ := p.Lookup(rank); status == pulse.Died || status == pulse.Silent {
				g.disconnect(rank)
			}
		},
	})
	var mine Parcel
	if err == nil {
		mine.Data, g.lifelines = p.Address(), lifeline.Heartbeats{Pulse: p}
	}
	parcels, err := g.shareLifeline(ctx, mine, err)
	if err != nil {
		return err
	}
	return p.Start(ctx, func(rank int) []byte { return parcels[rank].Data })
}

// disconnect closes the connection to a lost rank, which would stay open if the rank is only silent.
func (g *Group) disconnect(rank int) {
	if g.hub != nil {
		_ = g.hub.members[rank].Close() // members do not change after bootstrap
	} else if rank == 0 {
		_ = g.conn.Close()
	}
}

// shareLifeline also learns which ranks share this process.
func (g *Group) shareLifeline(ctx context.Context, mine Parcel, failure error) ([]Parcel, error) {
	token := []byte(sys.ProcessToken())
	mine.Data = slices.Concat(mine.Data, token)
	parcels, err := g.exchange(ctx, "Join", mine, failure)
	g.sameProcess = make([]bool, g.size)
	for rank := range parcels {
		data := parcels[rank].Data
		g.sameProcess[rank], parcels[rank].Data = bytes.HasSuffix(data, token), data[:max(len(data)-len(token), 0)]
	}
	return parcels, err
}

// lost returns nil while the rank is there.
func (g *Group) lost(rank int) error {
	if !g.lifelines.Status(rank).Gone {
		return nil
	}
	return g.explain(rank)
}

// explain returns the error for the loss of a rank. Ranks often go because another was lost, so a death
// is named in place of a departure, and silence before a death.
func (g *Group) explain(rank int) error {
	if g.lifelines == nil {
		return g.blame(rank, pulse.ErrDied)
	}
	g.lifelines.Refresh(rank)
	var lost []int
	if !g.lifelines.Status(rank).Left {
		lost = append(lost, rank)
	}
	for other := range g.size {
		if status := g.lifelines.Status(other); other != rank && status.Gone && !status.Left {
			lost = append(lost, other)
		}
	}
	if lost == nil {
		return g.blame(rank, errLeft)
	}
	first := max(slices.IndexFunc(lost, func(rank int) bool { return g.lifelines.Status(rank).Silent }), 0)
	rank = lost[first]
	lost = slices.Delete(lost, first, first+1)
	slices.Sort(lost)
	err, others := pulse.ErrDied, "so did"
	if g.lifelines.Status(rank).Silent {
		err, others = pulse.Silenced(g.silence), "also lost:"
	}
	if len(lost) > 0 {
		err = fmt.Errorf("%w; %s %s", err, others, format.Ranks(lost))
	}
	return g.blame(rank, err)
}

// blame adds the number that operators know the rank by, since the error may travel
// beyond its group.
func (g *Group) blame(rank int, err error) error {
	if jobRank := g.jobRank(rank); jobRank != rank {
		err = fmt.Errorf("%w (it is rank %d of the job)", err, jobRank)
	}
	return &errs.RankError{Rank: rank, Err: err}
}

func (g *Group) jobRank(rank int) int {
	if g.jobRanks == nil {
		return rank
	}
	return g.jobRanks[rank]
}

// anyLost returns an error if the group is closed or any rank is gone.
func (g *Group) anyLost() error {
	err := g.life.Err()
	for rank := 0; rank < g.size && err == nil; rank++ {
		err = g.lost(rank)
	}
	return err
}

// Watch tells which ranks of a group are gone. It is for waits outside the group's
// own calls, and stays valid when the group is closed.
type Watch struct {
	life  lifetime.Handle
	group *Group
}

// Watch begins to watch the group's ranks.
func (g *Group) Watch() (*Watch, error) {
	w := &Watch{group: g}
	if err := g.life.Adopt(&w.life, "watch"); err != nil {
		return nil, errs.Wrap("Watch", "", err)
	}
	return w, nil
}

// Lost returns nil while the rank is there, and an error of class
// [errs.ErrPeerLost] within milliseconds of its death or leaving, or once it has
// been silent for too long. It does not block.
func (w *Watch) Lost(rank int) error {
	if err := errors.Join(w.life.Err(), w.group.checkRank(rank)); err != nil {
		return errs.Wrap("Lost", "", err)
	}
	return w.group.lost(rank)
}

// Close ends the watch.
func (w *Watch) Close() error { return errs.Wrap("Close", "", w.life.Close()) }
