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
	userChannel = iota // for Send and Recv
	firstSlotChannel
	channelShift = 56
	digestMask   = 1<<channelShift - 1
)

// pipelineSlot holds the buffers and p2p operations of one chunk in flight. One goroutine uses it at a time.
type pipelineSlot struct {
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
	postErr  error // the first post that failed
}

type sending struct {
	*p2p.Sending
	peer int
}

type receiving struct {
	*p2p.Receiving
	peer, size int
}

// tag includes the digest, so that ranks whose messages match detect that their calls differ.
func (p *pipelineSlot) tag() uint64 {
	if p.channel == userChannel {
		return 0
	}
	return p.channel<<channelShift | p.digest>>(64-channelShift)
}

func digest(call *driver.Call) (sum uint64) {
	for _, field := range [...]int{int(call.Kind), int(call.Type), int(call.Op), call.Peer, call.Count} {
		sum = (sum + uint64(field) + 1) * 0x9e3779b97f4a7c15
	}
	return sum
}

func (p *pipelineSlot) send(rank int, from device.Span) {
	if from.Len() == 0 {
		return
	}
	s := sending{peer: rank}
	peer, err := p.mesh.Peer(rank)
	if err == nil {
		s.Sending, err = peer.PostSend(p2p.Tagged(p.tag()), from, p2p.SendOptions{})
	}
	if err == nil {
		p.sends = append(p.sends, s)
	}
	p.postErr = cmp.Or(p.postErr, withRank(rank, err))
}

func (p *pipelineSlot) receive(rank int, into device.Span) {
	if into.Len() == 0 {
		return
	}
	r := receiving{peer: rank, size: into.Len()}
	peer, err := p.mesh.Peer(rank)
	if err == nil {
		r.Receiving, err = p.mesh.PostRecv(peer, p2p.Tagged(p.tag()).Ignoring(digestMask), into, p2p.Report{})
	}
	if err == nil {
		p.receives = append(p.receives, r)
	}
	p.postErr = cmp.Or(p.postErr, withRank(rank, err))
}

// withRank wraps ErrPeerLost in a RankError for rank.
func withRank(rank int, err error) error {
	if errors.Is(err, errs.ErrPeerLost) {
		return &errs.RankError{Rank: rank, Err: err}
	}
	return err
}

// complete waits for all that has been posted. Whatever it returns, none of that touches memory any more.
func (p *pipelineSlot) complete(ctx context.Context) error {
	err := p.postErr
	for i := 0; i < len(p.receives) && err == nil; i++ {
		err = p.received(ctx, p.receives[i])
	}
	for i := 0; i < len(p.sends) && err == nil; i++ {
		err = p.sent(ctx, p.sends[i])
	}
	if err != nil {
		err = p.fail(ctx, err) // the watcher then fails the other operations
		for _, r := range p.receives {
			_ = r.Wait(context.Background())
		}
		for _, s := range p.sends {
			_ = s.Wait(context.Background())
		}
	}
	clear(p.sends)
	clear(p.receives)
	p.sends, p.receives = p.sends[:0], p.receives[:0]
	p.postErr = nil
	return err
}

// sent allows for a peer that finished and closed before its acknowledgement was sent.
func (p *pipelineSlot) sent(ctx context.Context, s sending) error {
	err := s.Wait(ctx)
	if errors.Is(err, errs.ErrPeerLost) {
		if served, cause := p.board.AwaitCauseOrFinalize(ctx, s.peer); served || cause != nil {
			return cause
		}
	}
	return withRank(s.peer, err)
}

func (p *pipelineSlot) received(ctx context.Context, r receiving) error {
	if err := r.Wait(ctx); err != nil && !errors.Is(err, p2p.ErrTruncated) {
		if ctx.Err() != nil {
			return fmt.Errorf("%w, waiting for rank %d", ctx.Err(), r.peer)
		}
		return withRank(r.peer, err)
	}
	switch got := r.Envelope(); {
	case got.Tag != p2p.Tagged(p.tag()):
		return errs.New(errs.ErrInvalidArgument, "its %s differs from the call of rank %d, in kind, count, type, operator or root", p.call.Kind, r.peer)
	case got.Len != r.size:
		return errs.New(errs.ErrInvalidArgument, "expects %d bytes from rank %d, which sent %d", r.size, r.peer, got.Len)
	default:
		return nil
	}
}

// of returns elements of a span.
func (p *pipelineSlot) of(span device.Span, e extent) device.Span {
	size := p.call.Type.Size()
	return span.Slice(e.from*size, e.len()*size)
}
