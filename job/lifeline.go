package job

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/cluster/health/pulse"
)

var (
	errDied = errs.New(errs.ErrPeerLost, "died, or ended without closing")
	errLeft = errs.New(errs.ErrPeerLost, "has left the group")
)

// lifelines show which ranks are gone, without relying on rank 0, which may be one of them.
type lifelines interface {
	fate(rank int) fate
	// catchUp brings the fates up to date, once the rank is known to be gone.
	catchUp(rank int)
	sayGoodbye()
	close()
}

// fate is what is known of a rank. One that has said goodbye may keep watches open.
type fate struct{ gone, goodbye, silent bool }

// shareLifelines gives every rank the means to see that this one is gone.
func (g *Group) shareLifelines(ctx context.Context) error {
	if g.address != "" || g.Machines() > 1 {
		return g.shareHeartbeats(ctx)
	}
	return g.sharePipes(ctx)
}

// shareLifeline also learns which ranks share this process.
func (g *Group) shareLifeline(ctx context.Context, mine Parcel, failure error) ([]Parcel, error) {
	token := []byte(processToken())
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
	if !g.lifelines.fate(rank).gone {
		return nil
	}
	return g.explain(rank)
}

// explain words the loss of a rank. Ranks often go because another was lost, so a death
// is named in place of a departure, and silence before a death.
func (g *Group) explain(rank int) error {
	if g.lifelines == nil {
		return g.blame(rank, errDied)
	}
	g.lifelines.catchUp(rank)
	var lost []int
	if !g.lifelines.fate(rank).goodbye {
		lost = append(lost, rank)
	}
	for other := range g.size {
		if f := g.lifelines.fate(other); other != rank && f.gone && !f.goodbye {
			lost = append(lost, other)
		}
	}
	if lost == nil {
		return g.blame(rank, errLeft)
	}
	first := max(slices.IndexFunc(lost, func(rank int) bool { return g.lifelines.fate(rank).silent }), 0)
	rank = lost[first]
	lost = slices.Delete(lost, first, first+1)
	slices.Sort(lost)
	err, others := errDied, "so did"
	if g.lifelines.fate(rank).silent {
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

// anyLost says why the group can no longer count on all its ranks.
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
