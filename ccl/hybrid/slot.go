package hybrid

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
)

// A tag is a channel, in which messages match in order, above the signature of the call.
const (
	userChannel = iota // for Send and Recv
	firstSlotChannel
	channelShift  = 56
	signatureMask = 1<<channelShift - 1
)

// pipelineSlot holds the buffers and p2p operations of one chunk in flight. One goroutine uses it at a time.
type pipelineSlot struct {
	*comm
	channel uint64
	scratch device.Span // a chunk of device memory
	// Host memory for a slice: what arrives, and on a GPU what it is reduced into.
	inbox, staged device.Span

	call      driver.Call
	signature uint64 // of the user's call, which call may be a step of
	chunk     extent
	segments  []extent
	// notFinite says that this rank's slice of an average has an infinity or a NaN.
	notFinite bool

	sends    []sending
	receives []receiving
	postErr  error        // the first post that failed
	awaited  atomic.Int64 // 1 + the rank that complete waits for, or 0
}

type sending struct {
	*p2p.Sending
	peer int
}

type receiving struct {
	*p2p.Receiving
	peer, size int
	tag        p2p.Tag
}

// tag includes the signature, so that ranks whose messages match detect that their calls differ.
func (p *pipelineSlot) tag(signature uint64) p2p.Tag {
	return p2p.Tagged(p.channel<<channelShift | signature&signatureMask)
}

// send is for a step of a collective, whose length both ends know.
func (p *pipelineSlot) send(rank int, from device.Span) {
	if from.Len() > 0 {
		p.postSend(rank, from, p.signature)
	}
}

func (p *pipelineSlot) receive(rank int, into device.Span) {
	if into.Len() > 0 {
		p.postRecv(rank, into, p.signature)
	}
}

func (p *pipelineSlot) postSend(rank int, from device.Span, signature uint64) {
	s := sending{peer: rank}
	peer, err := p.mesh.Peer(rank)
	if err == nil {
		s.Sending, err = peer.PostSend(p.tag(signature), from, p2p.SendOptions{})
	}
	if err == nil {
		p.sends = append(p.sends, s)
	}
	p.postErr = cmp.Or(p.postErr, withRank(rank, err))
}

func (p *pipelineSlot) postRecv(rank int, into device.Span, signature uint64) {
	r := receiving{peer: rank, size: into.Len(), tag: p.tag(signature)}
	peer, err := p.mesh.Peer(rank)
	if err == nil {
		r.Receiving, err = p.mesh.PostRecv(peer, r.tag.Ignoring(signatureMask), into, p2p.Report{})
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
		p.awaited.Store(int64(p.receives[i].peer) + 1)
		err = p.received(ctx, p.receives[i])
	}
	for i := 0; i < len(p.sends) && err == nil; i++ {
		p.awaited.Store(int64(p.sends[i].peer) + 1)
		err = p.sent(ctx, p.sends[i])
	}
	p.awaited.Store(0)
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

// sent allows for a peer that has finished and gone before its acknowledgement was sent. In
// a collective this rank's result does not depend on that.
func (p *pipelineSlot) sent(ctx context.Context, s sending) error {
	err := s.Wait(ctx)
	if errors.Is(err, errs.ErrPeerLost) && p.channel != userChannel {
		return p.Err()
	}
	if errors.Is(err, errs.ErrPeerLost) {
		if served, cause := p.board.AwaitCauseOr(ctx, func() bool { return p.recorder.HasServed(s.peer) }); served || cause != nil {
			return cause
		}
	}
	return withRank(s.peer, err)
}

func (p *pipelineSlot) received(ctx context.Context, r receiving) error {
	if err := r.Wait(ctx); err != nil && !errors.Is(err, p2p.ErrTruncated) {
		return cmp.Or(ctx.Err(), withRank(r.peer, err))
	}
	switch got := r.Envelope(); {
	case got.Len != r.size:
		return errs.New(errs.ErrInvalidArgument, "expects %d bytes from rank %d, which sent %d", r.size, r.peer, got.Len)
	case got.Tag != r.tag:
		return errs.New(errs.ErrInvalidArgument, "its call differs from that of rank %d, in kind, count, type, operator or root", r.peer)
	default:
		return nil
	}
}

// of returns elements of a span.
func (p *pipelineSlot) of(span device.Span, e extent) device.Span {
	size := p.call.Type.Size()
	return span.Slice(e.from*size, e.len()*size)
}
