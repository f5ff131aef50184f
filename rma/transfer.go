package rma

import (
	"context"
	"fmt"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
)

// Piece is a range of this rank's part of the segment, and an equally long one of a peer's.
type Piece struct{ LocalOffset, RemoteOffset, Len int }

// Signal is an addition to the 64-bit counter that a peer keeps for this rank on a
// channel. Counters start at 0.
type Signal struct {
	Channel int
	Add     uint64
}

// Put copies a piece to the peer.
func (s *Segment) Put(ctx context.Context, peer int, piece Piece, stream *device.Stream) error {
	return errs.Wrap("rma.Put", "", s.transfer(ctx, peer, p2p.Write, []Piece{piece}, Signal{}, stream))
}

// Get copies a piece from the peer.
func (s *Segment) Get(ctx context.Context, peer int, piece Piece, stream *device.Stream) error {
	return errs.Wrap("rma.Get", "", s.transfer(ctx, peer, p2p.Read, []Piece{piece}, Signal{}, stream))
}

// PutBatch copies many pieces to the peer as one operation. They move in any order, so
// none may use what another writes. If one is refused, none moves. The slice may be
// reused as soon as the call returns.
func (s *Segment) PutBatch(ctx context.Context, peer int, pieces []Piece, stream *device.Stream) error {
	return errs.Wrap("rma.PutBatch", "", s.transfer(ctx, peer, p2p.Write, pieces, Signal{}, stream))
}

// GetBatch copies many pieces from the peer, as [Segment.PutBatch] does to it.
func (s *Segment) GetBatch(ctx context.Context, peer int, pieces []Piece, stream *device.Stream) error {
	return errs.Wrap("rma.GetBatch", "", s.transfer(ctx, peer, p2p.Read, pieces, Signal{}, stream))
}

// PutSignal copies a piece to the peer, and then raises the signal. With an empty piece
// it only signals. Whoever sees the sum also sees the piece, and what earlier operations
// with that peer wrote from the host or on the same stream.
//
// A counter has one writer. While a stream's signal is pending, one from elsewhere to
// the same counter is refused with [errs.ErrBusy], though its piece may be copied.
func (s *Segment) PutSignal(ctx context.Context, peer int, piece Piece, signal Signal, stream *device.Stream) error {
	if stream == nil && s.putShort(ctx, peer, piece, signal) {
		return nil
	}
	return errs.Wrap("rma.PutSignal", "", s.transfer(ctx, peer, p2p.Write, []Piece{piece}, signal, stream))
}

// WaitValue returns when the peer's signals on the channel add up to at least value. With
// a stream it returns at once and the stream waits, except on a staged rank. If ctx ends, only the wait does.
// Sums wrap around, so a value that is 2⁶³ or more ahead counts as passed.
func (s *Segment) WaitValue(ctx context.Context, peer, channel int, value uint64, stream *device.Stream) error {
	if stream == nil && s.waitShort(ctx, peer, channel, value) {
		return nil
	}
	return s.waitValue(ctx, peer, channel, value, stream)
}

func (s *Segment) waitValue(ctx context.Context, peer, channel int, value uint64, stream *device.Stream) error {
	p, err := s.enter(ctx, peer, stream)
	if err != nil {
		return errs.Wrap("rma.WaitValue", "", err)
	}
	defer s.calls.Release()
	err = s.checkChannel(channel)
	switch {
	case err != nil:
	case stream != nil && p.flat != nil:
		waiter := stream
		if s.network.staged {
			waiter = nil // the signal may depend on a routed transfer with this rank
		}
		err = s.submit(ctx, peer, stream, func() error { return s.island.WaitValue(ctx, p.flat.islandRank, channel, value, waiter) })
	case stream != nil:
		err = s.onStream(ctx, task{kind: awaitSignal, peer: p.routed, stream: stream, channel: channel, value: value}, nil)
	case p.flat != nil:
		err = s.classify(ctx, peer, s.island.WaitValue(ctx, p.flat.islandRank, channel, value, nil))
	default:
		err = s.classify(ctx, peer, p.routed.awaitSignal(ctx, channel, value))
	}
	return errs.Wrap("rma.WaitValue", "", err)
}

func (s *Segment) transfer(ctx context.Context, rank int, op p2p.Op, pieces []Piece, signal Signal, stream *device.Stream) error {
	p, err := s.enter(ctx, rank, stream)
	if err != nil {
		return err
	}
	defer s.calls.Release()
	if err := s.checkTransfer(rank, pieces, signal); err != nil {
		return err
	}
	switch {
	case stream != nil && p.flat != nil:
		return s.submit(ctx, rank, stream, func() error {
			if signal.Add != 0 {
				if err := s.awaitStagedPuts(ctx, stream); err != nil {
					return err
				}
			}
			return p.flat.transfer(op, pieces, signal, stream)
		})
	case stream != nil:
		return s.onStream(ctx, task{kind: moveData, peer: p.routed, stream: stream, op: op, signal: signal}, pieces)
	case p.flat != nil:
		err = p.flat.transfer(op, pieces, signal, nil)
		if err == nil {
			p.completed.Add(1)
		}
	default:
		_, err = p.routed.post(ctx, s.network.data, op, pieces, signal, nil)
	}
	return s.classify(ctx, rank, err)
}

func (s *Segment) checkTransfer(rank int, pieces []Piece, signal Signal) error {
	for i, piece := range pieces {
		if err := s.checkPiece(rank, piece); err != nil && len(pieces) > 1 {
			return fmt.Errorf("piece %d: %w", i, err)
		} else if err != nil {
			return err
		}
	}
	return s.checkChannel(signal.Channel)
}

func (s *Segment) checkPiece(rank int, p Piece) error {
	switch ours, theirs := s.peers[s.rank].size, s.peers[rank].size; {
	case p.Len < 0:
		return invalid("the length %d is negative", p.Len)
	case p.LocalOffset < 0 || p.LocalOffset > ours-p.Len:
		return invalid("%d bytes at offset %d are outside this rank's %d", p.Len, p.LocalOffset, ours)
	case p.RemoteOffset < 0 || p.RemoteOffset > theirs-p.Len:
		return invalid("%d bytes at offset %d are outside the %d of rank %d", p.Len, p.RemoteOffset, theirs, rank)
	case rank == s.rank && p.LocalOffset < p.RemoteOffset+p.Len && p.RemoteOffset < p.LocalOffset+p.Len:
		return invalid("the destination and the source overlap")
	default:
		return nil
	}
}
