package rma

import "context"

// These are the host's calls through the flat map, where every instruction shows in the latency.
// One that returns false has done nothing, and leaves errors and long waits to the general call.

// maxShortPut is the most that is copied under the signal's lock.
const maxShortPut = 1 << 10

// holdFlat holds s.calls unless it returns nil.
func (s *Segment) holdFlat(ctx context.Context, rank int) *flatPeer {
	if uint(rank) >= uint(len(s.peers)) || s.peers[rank].flat == nil || ctx.Err() != nil || s.alive.Err() != nil || s.calls.Hold() != nil {
		return nil
	}
	return s.peers[rank].flat
}

func (s *Segment) putShort(ctx context.Context, rank int, p Piece, signal Signal) (done bool) {
	if uint(p.Len) > maxShortPut || signal.Add == 0 || rank == s.rank {
		return false
	}
	f := s.holdFlat(ctx, rank)
	if f == nil {
		return false
	}
	if f.localBytes != nil && p.LocalOffset|p.RemoteOffset >= 0 && p.LocalOffset <= s.peers[s.rank].size-p.Len && p.RemoteOffset <= s.peers[rank].size-p.Len {
		f.copying.Add(1)
		done = !f.closed.Load() && f.signals.CopyAndSignal(f.remoteBytes[p.RemoteOffset:], f.localBytes[p.LocalOffset:][:p.Len], signal.Channel, signal.Add)
		f.copying.Add(-1)
	}
	if done {
		s.peers[rank].completed.Add(1)
	}
	s.calls.Release()
	return done
}

func (s *Segment) waitShort(ctx context.Context, rank, channel int, value uint64) bool {
	f := s.holdFlat(ctx, rank)
	if f == nil {
		return false
	}
	reached := f.signals.Watch(channel, value)
	s.calls.Release()
	return reached
}
