package job

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

// withdrawalGrace is how long a rank whose context has ended waits for the hub's
// verdict. Taking that verdict, whatever it is, keeps all ranks in step.
const withdrawalGrace = time.Second

// exchange is the one collective from which the others are made.
func (g *Group) exchange(ctx context.Context, step string, mine Parcel, failure error) ([]Parcel, error) {
	if err := g.life.Hold(); err != nil {
		return nil, err
	}
	defer g.life.Release()
	if !g.calling.TryLock() {
		return nil, errs.New(errs.ErrBusy, "another goroutine is in a call on this group; Split gives each its own")
	}
	defer g.calling.Unlock()

	var attached []*os.File
	if failure == nil && len(mine.Data) > MaxData {
		failure = tooMuchData(len(mine.Data))
	}
	if failure == nil && mine.File != nil && g.Machines() > 1 {
		failure = errs.New(errs.ErrNotSupported, "descriptors cannot pass within a group that spans %d machines; split it by Machine first", g.Machines())
	}
	if failure == nil && mine.File != nil {
		attached = make([]*os.File, 1)
		attached[0], failure = sys.Dup(mine.File)
		defer sys.CloseFiles(attached...)
	}
	if failure != nil {
		mine, attached = Parcel{}, nil
	}
	v, files, err := g.play(ctx, request{Step: step, Data: mine.Data}, attached, failure)
	if len(v.Senders) > 0 {
		// A rank may have had no room for the descriptors, which only it can know.
		if _, _, err = g.play(ctx, request{Step: step + ", received"}, nil, err); err != nil {
			sys.CloseFiles(files...)
		}
	}
	if err != nil {
		return nil, err
	}
	parcels := make([]Parcel, g.size)
	if err := unpack(v.Data, parcels); err != nil {
		sys.CloseFiles(files...)
		return nil, err
	}
	for i, rank := range v.Senders {
		parcels[rank].File = files[i]
	}
	return parcels, nil
}

// play takes part in the next round.
func (g *Group) play(ctx context.Context, req request, attached []*os.File, failure error) (verdict, []*os.File, error) {
	if g.broken != nil {
		return verdict{}, nil, g.broken
	}
	g.round++
	req.Round, req.Failure = g.round, remoteerr.Pack(failure)
	if ctx.Err() != nil {
		req.GiveUp = context.Cause(ctx).Error()
	}
	v, files, err := g.converse(ctx, g.round, func() error { return send(g.conn, req, attached...) }, new(bool))
	switch {
	case err == nil:
		return v, files, g.failure(ctx, v, failure)
	case errors.Is(err, errDroppedFiles):
		return v, nil, err
	}
	g.broken = g.hubFailure(ctx, err)
	_ = g.conn.Close() // so that the hub counts us out
	return verdict{}, nil, g.broken
}

// converse says something to the hub and reads the verdict. If ctx ends meanwhile,
// it withdraws from the round.
func (g *Group) converse(ctx context.Context, round uint64, say func() error, admitted *bool) (verdict, []*os.File, error) {
	said, withdrawn := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(withdrawn)
		// If either fails, so does the read below.
		_ = g.conn.SetDeadline(time.Now().Add(withdrawalGrace))
		<-said
		_ = send(g.conn, request{Round: round, GiveUp: context.Cause(ctx).Error()})
	})
	defer func() {
		if !stop() {
			<-withdrawn
			_ = g.conn.SetDeadline(time.Time{})
		}
	}()
	err := say()
	close(said)
	if err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) { // a hub that is gone may have left word
		return verdict{}, nil, err
	}
	for {
		switch v, files, err := receive[verdict](g.conn, maxFrame, g.size); {
		case err == nil && v.Admitted:
			*admitted = true
			offer(g.warning.admitted, g.conn)
		case err == nil && v.Awaited != "":
			offer(g.warning.awaited, v.Awaited)
		case err == nil && v.Lost != nil:
			g.firstLost = *v.Lost
		default:
			return v, files, err
		}
	}
}

// failure turns a verdict into this rank's error. Where it is the rank's own
// failure that comes back, the original is kept for errors.Is and errors.As.
func (g *Group) failure(ctx context.Context, v verdict, own error) error {
	switch {
	case v.Failure == nil && v.Culprit == nil:
		return nil
	case v.Failure == nil:
		return g.explain(*v.Culprit)
	case v.Culprit == nil:
		return v.Failure.Unpack()
	case *v.Culprit == g.rank && own != nil && *remoteerr.Pack(own) == *v.Failure:
		return &errs.RankError{Rank: g.rank, Err: own}
	default:
		return wait.Ended(ctx, &errs.RankError{Rank: *v.Culprit, Err: v.Failure.Unpack()})
	}
}

// hubFailure explains why the connection to the hub failed with err.
func (g *Group) hubFailure(ctx context.Context, err error) error {
	if closed := g.life.Err(); closed != nil {
		return closed
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return wait.Ended(ctx, &errs.RankError{Rank: 0, Err: errs.New(errs.ErrPeerLost, "does not answer: %v", context.Cause(ctx))})
	}
	return g.explain(g.firstLost)
}
