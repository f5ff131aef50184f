package job

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/wait"
)

// NoColor leaves a rank out of every group that [Group.Split] makes.
const NoColor = -1

// Split makes one new group of the ranks that pass the same color, ordered by key
// and then by their present rank. A rank that passes [NoColor] gets nil. The new
// groups do not depend on this one, or on ranks outside them.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	sub, err := g.split(ctx, color, key)
	return sub, errs.Wrap("Split", "", err)
}

// choice is what a rank tells the others in a split.
type choice struct {
	Color   int    `json:"color"`
	Key     int    `json:"key"`
	JobRank int    `json:"job_rank"`
	Token   string `json:"token"`
}

func (g *Group) split(ctx context.Context, color, key int) (*Group, error) {
	mine := choice{Color: color, Key: key, JobRank: g.lifelines.jobRank(g.rank), Token: newToken()}
	data, err := json.Marshal(mine)
	if color < NoColor {
		err = errs.New(errs.ErrInvalidArgument, "color %d is negative and not NoColor", color)
	}
	parcels, err := g.exchange(ctx, "Split", Parcel{Data: data}, err)
	if err != nil {
		return nil, err
	}
	var sub *Group
	if color != NoColor {
		var inv invitation
		inv, err = g.invite(mine, parcels)
		sub = newGroup(inv)
	}
	if err = g.form(ctx, sub, err); err == nil || sub == nil {
		return sub, err
	}
	return nil, errors.Join(err, sub.Close())
}

// form takes the new group, if this rank is in one, through its meeting. All ranks
// vote after each step, so that none waits in a meeting for one that will not come.
func (g *Group) form(ctx context.Context, sub *Group, failure error) error {
	watched, stop := wait.Watch(ctx, g.anyLost)
	defer stop()
	for _, step := range [...]func() error{
		func() error { return sub.connectIf(sub.rank == 0) },
		func() error { return sub.connectIf(sub.rank != 0) },
		func() error {
			if err := sub.greet(watched); err != nil {
				return err
			}
			return sub.shareLifelines(watched)
		},
	} {
		if sub != nil && failure == nil {
			failure = step()
		}
		if err := g.Vote(ctx, failure); err != nil {
			return err
		}
	}
	return nil
}

func (g *Group) connectIf(now bool) error {
	if !now {
		return nil
	}
	return g.connect()
}

func (g *Group) invite(mine choice, parcels []Parcel) (invitation, error) {
	var fellows []choice
	for _, parcel := range parcels {
		var other choice
		if err := json.Unmarshal(parcel.Data, &other); err != nil {
			return invitation{}, err
		}
		if other.Color == mine.Color {
			fellows = append(fellows, other)
		}
	}
	slices.SortStableFunc(fellows, func(a, b choice) int { return cmp.Compare(a.Key, b.Key) })
	inv := invitation{rank: slices.Index(fellows, mine), size: len(fellows), identity: fellows[0].Token, secret: g.secret}
	for _, fellow := range fellows {
		inv.jobRanks = append(inv.jobRanks, fellow.JobRank)
	}
	return inv, nil
}
