package p2p

import (
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/simd/prefetch"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// maxReposted is the longest piece in whose time the set-up of a post would show.
const maxReposted = 16 << 10

// repost is the addresses of a transfer of one short piece, which the CPU has copied directly. The next
// post with the same signal needs only to hold them. The zero repost is none.
type repost struct {
	to, from []byte
	copier   transport.Copier
	signal   Signal
	word     *atomic.Uint64 // nil without a signal
}

// rememberAddresses follows a run that has succeeded. The caller holds mu.
func (t *Transfer) rememberAddresses() {
	if t.pull != nil || len(t.pieces) != 1 || t.size > maxReposted || t.framing || t.signal != (Signal{}) && t.word == nil {
		return
	}
	piece, pair := t.pieces[0], &t.pairs[0]
	copier, copies := t.link.direct.(transport.Copier)
	if !copies || pair.scatter != nil || t.signalScatter != nil || pair.remote.Span().UnsafePointer() == nil || !transport.OnCPU(pair.local) {
		return
	}
	to, from := transport.Bytes(pair.local.Slice(piece.local, piece.size)), transport.Bytes(pair.remote.Span().Slice(piece.remote, piece.size))
	if t.op == Write {
		to, from = from, to
	}
	t.repost = repost{to, from, copier, t.signal, t.word}
	t.reposts.Store(true)
}

func (t *Transfer) forgetAddresses() {
	if t.reposts.Load() {
		t.repost = repost{}
		t.reposts.Store(false)
	}
}

// postAgain runs the whole transfer, or else leaves it to a post, which will say why. The caller holds mu.
func (t *Transfer) postAgain(options *PostOptions) (done bool) {
	r := &t.repost
	plain := options.After == nil && options.Notification == nil && !options.Queue && options.Counter == nil
	if r.to == nil || !plain || options.Signal != r.signal || t.peer.Err() != nil {
		return false
	}
	if r.word != nil {
		prefetch.ForSignalling(r.to, r.word)
	}
	pair := &t.pairs[0]
	if pair.region.local.Hold() != nil {
		return false
	}
	if pair.remote.Enter(t.op == Write, pair.end) == nil {
		done = t.copyAndSignal()
		pair.remote.Leave()
	}
	pair.region.local.Release()
	if done {
		t.peer.record(t.op, t.size, nil)
	}
	return done
}

// copyAndSignal has no locked instruction between the two, so that their cache lines travel together.
func (t *Transfer) copyAndSignal() bool {
	r := &t.repost
	if r.word == nil {
		copy(r.to, r.from)
		return true
	}
	if t.signalMemory.Enter(true, r.signal.Offset+signalSize) != nil {
		return false
	}
	copy(r.to, r.from)
	wait.Synchronize()
	r.word.Add(r.signal.Add)
	r.copier.Wake(r.word)
	t.signalMemory.Leave()
	return true
}
