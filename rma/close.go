package rma

import (
	"context"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p"
)

// Drain refuses new calls on this rank, completes its operations, and then waits until
// every other rank has drained, closed or died. Until then they can still put and get
// here. When it returns nil nobody writes to [Segment.Local] any more, so it can be
// reused or freed. It serves a failed segment too, and leaves the failure to [Segment.Err].
func (s *Segment) Drain(ctx context.Context) error { return errs.Wrap("rma.Drain", "", s.drain(ctx)) }

func (s *Segment) drain(ctx context.Context) error {
	if err := s.life.Hold(); err != nil {
		return err
	}
	defer s.life.Release()
	if err := s.finish(ctx); err != nil {
		return err
	}
	if s.island.Memory != nil {
		s.endQueuedCopies(true)
		if err := s.island.Drain(ctx); err != nil {
			return err
		}
	}
	next := 0
	err := wait.Poll(ctx, func() (bool, error) {
		for next < len(s.peers) && s.board.HasServed(next) {
			next++
		}
		return next == len(s.peers) || s.alive.Err() != nil, nil
	})
	for _, region := range [...]*p2p.Region{s.network.data, s.network.signals} {
		if err == nil && region != nil {
			err = region.Drain(ctx)
		}
	}
	return err
}

// finish ends this rank's use of the network, and tells the others that no more will come.
func (s *Segment) finish(ctx context.Context) error {
	s.calls.Refuse(errDrained)
	if err := s.calls.Wait(ctx); err != nil {
		return err
	}
	for rank := range s.peers {
		if p := &s.peers[rank]; p.routed != nil && s.alive.Err() == nil {
			err := s.classify(ctx, rank, p.routed.await(ctx, &p.completed, p.posted.Load()))
			if err != nil && s.alive.Err() == nil {
				return err
			}
		}
	}
	s.finalizing.Do(s.board.Finalize)
	return nil
}

// Close completes this rank's operations and lets go of the memory. It waits for no other
// rank's call, and after nil no rank touches the memory: a later put or get fails the
// segment. To serve what other ranks have yet to post, call [Segment.Drain] first. If work
// is still in flight after the device's CloseTimeout, Close returns [errs.ErrBusy] and may
// be tried again. A failed segment closes without an error; [Segment.Err] tells of it,
// even afterwards.
func (s *Segment) Close() error { return errs.Wrap("rma.Close", "", s.life.Close()) }
