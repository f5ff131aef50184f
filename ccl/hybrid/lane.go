package hybrid

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
)

// A tag is a channel, in which messages match in order, above a digest of the call.
const (
	messages = iota // the user's
	firstLane
	channelShift = 56
	digestMask   = 1<<channelShift - 1
)

// lane carries one chunk at a time between islands.
type lane struct {
	*comm
	channel uint64
	scratch device.Span // a chunk of device memory
	// Host memory for a slice: what arrives, and on a GPU what it is reduced into.
	inbox, staged device.Span

	call     driver.Call
	digest   uint64 // of the user's call, which call may be a step of
	chunk    extent
	segments []extent
	// notFinite says that this rank's slice of an average has an infinity or a NaN.
	notFinite bool

	sends    []sending
	receives []receiving
	refusal  error // the first post that failed
}

type sending struct {
	*p2p.Sending
	peer int
}

type receiving struct {
	*p2p.Receiving
	peer, size int
}

// tag lets ranks that make different calls find out, if they meet at all.
func (l *lane) tag() uint64 {
	if l.channel == messages {
		return 0
	}
	return l.channel<<channelShift | l.digest>>(64-channelShift)
}

func digest(call *driver.Call) (sum uint64) {
	for _, field := range [...]int{int(call.Kind), int(call.Type), int(call.Op), call.Peer, call.Count} {
		sum = (sum + uint64(field) + 1) * 0x9e3779b97f4a7c15
	}
	return sum
}

func (l *lane) send(rank int, from device.Span) {
	if from.Len() == 0 {
		return
	}
	peer, err := l.mesh.Peer(rank)
	if err == nil {
		var s *p2p.Sending
		if s, err = peer.PostSend(p2p.Tagged(l.tag()), from, p2p.SendOptions{}); err == nil {
			l.sends = append(l.sends, sending{s, rank})
		}
	}
	l.refusal = cmp.Or(l.refusal, with(rank, err))
}

func (l *lane) receive(rank int, into device.Span) {
	if into.Len() == 0 {
		return
	}
	peer, err := l.mesh.Peer(rank)
	if err == nil {
		var r *p2p.Receiving
		if r, err = l.mesh.PostRecv(peer, p2p.Tagged(l.tag()).Ignoring(digestMask), into, p2p.Report{}); err == nil {
			l.receives = append(l.receives, receiving{r, rank, into.Len()})
		}
	}
	l.refusal = cmp.Or(l.refusal, with(rank, err))
}

// with lays the loss of a peer to that rank.
func with(rank int, err error) error {
	if errors.Is(err, errs.ErrPeerLost) {
		return &errs.RankError{Rank: rank, Err: err}
	}
	return err
}

// complete waits for all that has been posted. Whatever it returns, none of that touches memory any more.
func (l *lane) complete(ctx context.Context) error {
	err := l.refusal
	for i := 0; i < len(l.receives) && err == nil; i++ {
		err = l.received(ctx, l.receives[i])
	}
	for i := 0; i < len(l.sends) && err == nil; i++ {
		err = l.sent(ctx, l.sends[i])
	}
	if err != nil {
		err = l.fail(ctx, err) // and so the watcher fails the rest
		for _, r := range l.receives {
			_ = r.Wait(context.Background())
		}
		for _, s := range l.sends {
			_ = s.Wait(context.Background())
		}
	}
	clear(l.sends)
	clear(l.receives)
	l.sends, l.receives, l.refusal = l.sends[:0], l.receives[:0], nil
	return err
}

// sent allows for a peer that has finished and left before its receipt did.
func (l *lane) sent(ctx context.Context, s sending) error {
	err := s.Wait(ctx)
	if errors.Is(err, errs.ErrPeerLost) {
		if served, cause := l.board.AwaitCauseOrFinalize(ctx, s.peer); served || cause != nil {
			return cause
		}
	}
	return with(s.peer, err)
}

func (l *lane) received(ctx context.Context, r receiving) error {
	if err := r.Wait(ctx); err != nil && !errors.Is(err, p2p.ErrTruncated) {
		if ctx.Err() != nil {
			return fmt.Errorf("%w, waiting for rank %d", ctx.Err(), r.peer)
		}
		return with(r.peer, err)
	}
	switch got := r.Envelope(); {
	case got.Tag != p2p.Tagged(l.tag()):
		return errs.New(errs.ErrInvalidArgument, "its %s differs from the call of rank %d, in kind, count, type, operator or root", l.call.Kind, r.peer)
	case got.Len != r.size:
		return errs.New(errs.ErrInvalidArgument, "expects %d bytes from rank %d, which sent %d", r.size, r.peer, got.Len)
	default:
		return nil
	}
}

// of returns elements of a span.
func (l *lane) of(span device.Span, e extent) device.Span {
	size := l.call.Type.Size()
	return span.Slice(e.from*size, e.len()*size)
}
