package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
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

// A choice travels as its color and key, 8 bytes each, and a token to name the new group by.
const tokenAt = 16

func (g *Group) split(ctx context.Context, color, key int) (*Group, error) {
	var err error
	if color < NoColor {
		err = invalid("color %d is negative and not NoColor", color)
	}
	le := binary.LittleEndian
	mine := append(le.AppendUint64(le.AppendUint64(nil, uint64(color)), uint64(key)), rand.Text()...)
	choices, err := g.exchange(ctx, "Split", Parcel{Data: mine}, err)
	if err != nil {
		return nil, err
	}
	var members []int
	for rank, choice := range choices {
		if len(choice.Data) > tokenAt && le.Uint64(choice.Data) == uint64(color) {
			members = append(members, rank)
		}
	}
	keyOf := func(rank int) int64 { return int64(le.Uint64(choices[rank].Data[8:])) }
	slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(keyOf(a), keyOf(b)) })
	var sub *Group
	if color != NoColor {
		sub = g.subgroup(members, string(choices[members[0]].Data[tokenAt:]))
	}
	err = g.form(ctx, sub, members[0])
	if err == nil || sub == nil {
		return sub, err
	}
	return nil, errors.Join(err, sub.Close())
}

// subgroup returns a group of some of this one's ranks, which is yet to bootstrap.
func (g *Group) subgroup(members []int, identity string) *Group {
	sub := g.part(members, identity)
	sub.subscribeWithin(g, members)
	return sub
}

// part is subgroup without a view of the health service.
func (g *Group) part(members []int, identity string) *Group {
	sub := newGroup(config{
		rank: slices.Index(members, g.rank), size: len(members), identity: identity, secret: g.secret,
		silence: g.silence, logger: g.logger, warnAfter: g.warnAfter, epoch: g.epoch, contact: contact{Name: g.contact.Name},
	})
	machines := make([]int, len(members))
	for i, rank := range members {
		machines[i] = g.Machine(rank)
	}
	sub.where = placement{localRank: g.where.localRank, host: g.where.host}
	sub.where.place(machines)
	if sub.Machines() > 1 {
		sub.address = netip.AddrPortFrom(g.where.host, 0).String() // on its rank 0; the others are told
	}
	return sub
}

func (g *Group) subscribeWithin(parent *Group, members []int) {
	g.subscribe(parent.view().Sub(digest(g.identity), members))
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawStdEncoding.EncodeToString(sum[:12])
}

// becomeJob makes a new sub-group the successor of a whole job.
func (g *Group) becomeJob(old *Group) {
	g.whole, g.apart = true, old.apart
	g.contact = old.contact
}

// form bootstraps the new group, if this rank is in one. All ranks vote after
// each step, so that none waits for one that will not come.
func (g *Group) form(ctx context.Context, sub *Group, leader int) (err error) {
	watched, stop := wait.Watch(ctx, g.anyLost)
	defer stop()
	var mine Parcel
	if sub != nil && sub.rank == 0 {
		err = sub.connectOnce(watched)
		if err == nil && sub.address != "" {
			mine.Data = []byte(sub.hub.listener.Addr().String())
		}
	}
	hubs, err := g.exchange(ctx, "Split: hubs", mine, own(err))
	if err != nil {
		return err
	}
	if sub != nil && sub.rank != 0 {
		sub.address = string(hubs[leader].Data)
		err = sub.connectOnce(watched)
	}
	voting := ctx
	if sub != nil && sub.hub != nil { // ranks that it cannot accept would dial until their timeout
		var stop func()
		voting, stop = wait.Watch(ctx, sub.hub.server.Stuck)
		defer stop()
	}
	if err := g.Vote(voting, own(err)); err != nil {
		return err
	}
	if sub != nil {
		err = sub.enter(watched)
		if err == nil {
			sub.watchHub()
		}
	}
	return g.Vote(ctx, err)
}

// own strips the number that a rank has in a sub-group from a failure of its own.
func own(err error) error {
	if blame, ok := errors.AsType[*errs.RankError](err); ok {
		return blame.Err
	}
	return err
}
