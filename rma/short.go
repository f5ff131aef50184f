package rma

import "context"

// These are the host's calls through the flat map, where every instruction shows in the latency.
// One that returns false has done nothing, and leaves errors and long waits to the general call.

// maxShortPut is the most that is copied under the signal's lock.
const maxShortPut = 1 << 10

// flatPeer returns nil for a rank that is not in the flat map.
func (s *Segment) flatPeer(rank int) *flatPeer {
	if uint(rank) >= uint(len(s.peers)) {
		return nil
	}
	return s.peers[rank].flat
}

// holdShort holds s.calls if it returns true.
func (s *Segment) holdShort(ctx context.Context) bool {
	return ctx.Err() == nil && s.alive.Err() == nil && s.calls.Hold() == nil
}

func (s *Segment) putShort(ctx context.Context, rank int, p Piece, signal Signal) (done bool) {
	f := s.flatPeer(rank)
	if f == nil || f.localBytes == nil || uint(p.Len) > maxShortPut || signal.Add == 0 || rank == s.rank {
		return false
	}
	if p.LocalOffset|p.RemoteOffset < 0 || p.LocalOffset > s.peers[s.rank].size-p.Len || p.RemoteOffset > s.peers[rank].size-p.Len {
		return false
	}
	dst := f.remoteBytes[p.RemoteOffset:][:p.Len]
	f.signals.Prefetch(dst, signal.Channel)
	if !s.holdShort(ctx) {
		return false
	}
	f.copying.Add(1)
	done = !f.closed.Load() && f.signals.CopyAndSignal(dst, f.localBytes[p.LocalOffset:][:p.Len], signal.Channel, signal.Add)
	f.copying.Add(-1)
	if done {
		s.peers[rank].completed.Add(1)
	}
	s.calls.Release()
	return done
}

func (s *Segment) waitShort(ctx context.Context, rank, channel int, value uint64) bool {
	f := s.flatPeer(rank)
	if f == nil || !s.holdShort(ctx) {
		return false
	}
	reached := f.signals.Watch(channel, value)
	s.calls.Release()
	return reached
}
