package rma

import (
	"context"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// Counters counts the operations with one peer that were posted without a stream. A batch
// is one operation, and so is a put with its signal.
type Counters struct {
	Posted uint64
	// Completed says that so many, from the first on, are complete: their data is at its
	// destination, their signals are raised, and their memory may be reused.
	Completed uint64
}

// Counters returns the counts for a peer, without waiting.
func (s *Segment) Counters(peer int) (Counters, error) {
	ctx := context.Background()
	p, err := s.enter(ctx, peer, nil)
	if err != nil {
		return Counters{}, errs.Wrap("rma.Counters", "", err)
	}
	defer s.calls.Release()
	if p.routed != nil {
		err = s.classify(ctx, peer, p.routed.progress())
	}
	return p.counters(), errs.Wrap("rma.Counters", "", err)
}

func (p *peer) counters() Counters {
	completed := p.completed.Load()
	return Counters{Posted: max(p.posted.Load(), completed), Completed: completed}
}

// WaitCompleted returns when the first count operations with the peer are complete; see
// [Counters]. They must have been posted. With a stream it returns at once, and the
// stream waits. On a staged rank the call waits instead, for the stream's own puts too.
// If ctx ends, the operations go on.
func (s *Segment) WaitCompleted(ctx context.Context, peer int, count uint64, stream *device.Stream) error {
	return errs.Wrap("rma.WaitCompleted", "", s.waitCompleted(ctx, peer, count, stream))
}

// Flush is [Segment.WaitCompleted] for all that has been posted to the peer so far.
func (s *Segment) Flush(ctx context.Context, peer int, stream *device.Stream) error {
	if err := s.checkRank(peer); err != nil {
		return errs.Wrap("rma.Flush", "", err)
	}
	return errs.Wrap("rma.Flush", "", s.waitCompleted(ctx, peer, s.peers[peer].posted.Load(), stream))
}

// FlushAll is [Segment.Flush] for every peer.
func (s *Segment) FlushAll(ctx context.Context, stream *device.Stream) error {
	for rank := range s.peers {
		if err := s.waitCompleted(ctx, rank, s.peers[rank].posted.Load(), stream); err != nil {
			return errs.Wrap("rma.FlushAll", "", err)
		}
	}
	return nil
}

func (s *Segment) waitCompleted(ctx context.Context, rank int, count uint64, stream *device.Stream) error {
	p, err := s.enter(ctx, rank, stream)
	if err != nil {
		return err
	}
	defer s.calls.Release()
	now := p.counters()
	if count > now.Posted {
		return invalid("only %d operations with rank %d have been posted, not %d", now.Posted, rank, count)
	}
	if stream != nil && p.routed != nil && s.network.staging != nil {
		if err := s.submit(ctx, rank, stream, func() error { return s.awaitStagedPuts(ctx, stream) }); err != nil {
			return err
		}
	}
	switch {
	case count <= now.Completed:
		return nil
	case stream != nil:
		return s.onStream(ctx, task{kind: awaitCount, peer: p.routed, stream: stream, value: count}, nil)
	default:
		return s.classify(ctx, rank, p.routed.await(ctx, &p.completed, count))
	}
}
