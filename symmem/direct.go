package symmem

import (
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/internal/base/simd/prefetch"
	"github.com/halyard/halyard/internal/base/wait"
)

// DirectSignals is the host's shortest way to the signals that this rank shares with one peer.
// A call that returns false has done nothing: make [Memory.Signal] or [Memory.WaitValue]
// instead, which say what is wrong, if anything is. That is all that the zero value does.
type DirectSignals struct {
	sent               []sending // by channel, like the next two
	outgoing, incoming []atomic.Uint64
	sleepers           *wait.Sleepers // the peer's
	head               *head
	policy             *wait.Policy
}

// UnsafeSignals returns signals that hold nothing, so signalling and watching must end before Drain or Close begins.
func (m *Memory) UnsafeSignals(peer int) DirectSignals {
	if m.checkRank(peer) != nil || m.pad.network != nil || m.signalling.Span().Err() != nil {
		return DirectSignals{}
	}
	channels := m.pad.channels
	return DirectSignals{
		sent:     unsafe.Slice(m.sending(peer, 0), channels),
		outgoing: unsafe.Slice(m.pad.signal(peer, m.rank, 0), channels), incoming: unsafe.Slice(m.pad.signal(m.rank, peer, 0), channels),
		sleepers: &m.pad.member(peer).sleepers, head: m.pad.head(), policy: &m.policy,
	}
}

// Prefetch asks for the cache lines that CopyAndSignal will write. It is safe at any time.
func (d *DirectSignals) Prefetch(dst []byte, channel int) {
	if uint(channel) < uint(len(d.outgoing)) {
		prefetch.ForSignalling(dst, &d.outgoing[channel])
	}
}

// CopyAndSignal makes a short copy and then signals. The cache lines of the two travel together.
func (d *DirectSignals) CopyAndSignal(dst, src []byte, channel int, add uint64) bool {
	if uint(channel) >= uint(len(d.sent)) || d.head.failedBy.Load() != 0 {
		return false
	}
	s, signal := &d.sent[channel], &d.outgoing[channel]
	s.mu.Lock()
	free := s.stream == nil
	if free {
		s.total += add
		copy(dst, src)
		signal.Store(s.total)
		d.sleepers.Wake(signal)
	}
	s.mu.Unlock()
	return free
}

// Watch waits a few microseconds for the peer's signals on the channel to add up to total.
func (d *DirectSignals) Watch(channel int, total uint64) bool {
	// A failure stores the awaited totals, to release streams.
	return uint(channel) < uint(len(d.incoming)) && d.policy.Watch(&d.incoming[channel], total) && d.head.failedBy.Load() == 0
}
