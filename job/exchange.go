package job

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

// withdrawalGrace is how long a rank whose context has ended waits for the hub's
// result. Taking that result, whatever it is, keeps all ranks in step.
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
	res, files, err := g.runRound(ctx, request{Step: step, Data: mine.Data}, attached, failure)
	if len(res.Senders) > 0 {
		// A rank may have had no room for the descriptors, which only it can know.
		_, _, err = g.runRound(ctx, request{Step: step + ", received"}, nil, err)
	}
	parcels := make([]Parcel, g.size)
	if err == nil {
		err = unpack(res.Data, parcels)
	}
	if err != nil {
		sys.CloseFiles(files...)
		return nil, err
	}
	for i, rank := range res.Senders {
		parcels[rank].File = files[i]
	}
	return parcels, nil
}

// runRound takes part in the next round.
func (g *Group) runRound(ctx context.Context, req request, attached []*os.File, failure error) (result, []*os.File, error) {
	if g.broken != nil {
		return result{}, nil, g.broken
	}
	g.round++
	req.Round, req.Failure = g.round, remoteerr.Pack(failure)
	if ctx.Err() != nil {
		req.GiveUp = context.Cause(ctx).Error()
	}
	g.waitingIn.Store(&health.Round{Step: req.Step, Number: g.round, Since: time.Now()})
	defer g.waitingIn.Store(nil)
	res, files, err := g.roundTrip(ctx, g.round, func() error { return send(g.conn, req, req.Data, attached...) }, new(bool))
	switch {
	case err == nil:
		return res, files, g.failure(ctx, res, failure)
	case errors.Is(err, errDroppedFiles):
		return res, nil, err
	}
	g.broken = g.hubFailure(ctx, err)
	_ = g.conn.Close() // so that the hub reports this rank as lost
	return result{}, nil, g.broken
}

// roundTrip sends a message to the hub and reads the result. If ctx ends meanwhile,
// it withdraws from the round.
func (g *Group) roundTrip(ctx context.Context, round uint64, write func() error, admitted *bool) (result, []*os.File, error) {
	written, withdrawn := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(withdrawn)
		// If either fails, so does the read below.
		_ = g.conn.SetDeadline(time.Now().Add(withdrawalGrace))
		<-written
		cause := context.Cause(ctx)
		starved := errors.Is(cause, errs.ErrOutOfMemory) && !errors.Is(cause, errs.ErrAborted) // an abort may be another rank's
		withdrawal := request{Round: round, GiveUp: cause.Error(), Starved: starved}
		if lost, ok := errors.AsType[lostMemberError](cause); ok {
			withdrawal.Lost, withdrawal.Failure = lost.index, remoteerr.Pack(lost.error)
		}
		_ = send(g.conn, withdrawal, nil)
	})
	defer func() {
		if !stop() {
			<-withdrawn
			_ = g.conn.SetDeadline(time.Time{})
		}
	}()
	err := write()
	close(written)
	if err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) { // a closed hub may have sent a result first
		return result{}, nil, err
	}
	defer g.warnOfLongRound(ctx, round)()
	for {
		switch res, data, files, err := receive[result](g.conn, maxFrame, g.size); {
		case err == nil && res.Admitted:
			*admitted = true
			wait.TrySend(g.warning.admitted, g.conn)
		case err == nil && res.Awaited != "" && round != 0:
			g.warner().WarnContext(ctx, "halyard: still waiting for other ranks", "rank", g.rank, "call", cmp.Or(g.waitingIn.Load(), &health.Round{}).Step, "awaiting", res.Awaited)
		case err == nil && res.Awaited != "":
			wait.TrySend(g.warning.awaited, res.Awaited)
		case err == nil && res.Lost != nil:
			g.firstLost = *res.Lost
		default:
			res.Data = data
			return res, files, err
		}
	}
}

// failure turns a result into this rank's error. Where it is the rank's own
// failure that comes back, the original is kept for errors.Is and errors.As.
func (g *Group) failure(ctx context.Context, res result, own error) error {
	switch {
	case res.Failure == nil && res.Culprit == nil:
		return nil
	case res.Failure == nil:
		return g.explain(*res.Culprit)
	case res.Culprit == nil:
		return res.Failure.Unpack()
	case *res.Culprit == g.rank && own != nil && *remoteerr.Pack(own) == *res.Failure:
		return &errs.RankError{Rank: g.rank, Err: own}
	default:
		return wait.Ended(ctx, &errs.RankError{Rank: *res.Culprit, Err: res.Failure.Unpack()})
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
