package p2p

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Piece is a range of a local region, and an equally long range behind a peer's key.
type Piece struct {
	Local        *Region
	LocalOffset  int
	Remote       Key
	RemoteOffset int
	Len          int
}

// Transfer is a one-sided read or write that can be posted any number of times, one at a
// time. Between posts it holds nothing, so it needs no Close.
//
// Done means that the bytes are at their destination and visible to its device. A
// transfer that fails may have moved some of them. Pieces move in any order, so none may
// use what another writes.
type Transfer struct {
	operation
	plan
	run

	// holds is taken by whatever touches the local memory, and Cancel refuses it.
	holds        lifetime.Holds
	notification []byte
	batch        transport.Batch
	takesHelp    atomic.Bool // with that, which is never replaced
	rma          *transport.RMABatch
	entered      []*pair
	// reposts is set while the plan has addresses for a repost, and so the last post has succeeded.
	reposts atomic.Bool
	pull    *pull // if the transfer is part of a receive
}

// plan is a transfer's pieces, checked and merged.
type plan struct {
	op     Op
	pairs  []pair
	pieces []piece
	size   int
	index  map[pairName]int
	repost repost
}

// pair is what many pieces share: the memory at both ends.
type pair struct {
	pairName
	local device.Span
	end   int // of the furthest remote range
	size  int // of its pieces

	remote  transport.RemoteMemory // on a direct path
	scatter *wire.Scatter          // of remote
	nic     transport.Local        // on RDMA
	entered bool
}

type pairName struct {
	region *Region
	key    uint64
}

type piece struct{ pair, local, remote, size int }

// Prepare checks the pieces of a [Write] or a [Read], and merges those that continue the
// one before at both ends. It keeps no reference to the slice, and does not connect.
// With no pieces, a transfer carries only its notification or signal.
func (p *Peer) Prepare(op Op, pieces []Piece) (*Transfer, error) {
	t := p.newTransfer(op.String())
	if err := t.prepare(p, op, pieces); err != nil {
		return nil, p.wrap("Prepare", err)
	}
	return t, nil
}

func (p *Peer) newTransfer(call string) *Transfer {
	t := new(Transfer)
	t.init(p.engine, p, call)
	t.outcome.Err = errNeverPosted
	return t
}

// Reset is Prepare into a transfer that is not in flight, and reuses its room. After an
// error the transfer cannot be posted until it is reset again.
func (t *Transfer) Reset(op Op, pieces []Piece) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running.Load() {
		return wrap("Reset", errInFlight)
	}
	t.forgetAddresses()
	t.call, t.outcome.Err = op.String(), errNeverPosted
	return t.peer.wrap("Reset", t.prepare(t.peer, op, pieces))
}

// Pieces returns the number of pieces after merging.
func (t *Transfer) Pieces() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.pieces)
}

func (pl *plan) prepare(peer *Peer, op Op, pieces []Piece) error {
	clear(pl.index)
	*pl = plan{pairs: emptied(pl.pairs), pieces: slices.Grow(pl.pieces[:0], len(pieces)), index: pl.index}
	if op != Write && op != Read {
		return invalid("a transfer is a Write or a Read, not %v", op)
	}
	for i := range pieces {
		if err := pl.add(peer, op, &pieces[i]); err != nil {
			return fmt.Errorf("piece %d: %w", i, err)
		}
	}
	pl.op = op
	return nil
}

func (pl *plan) add(peer *Peer, op Op, p *Piece) error {
	if err := peer.engine.checkRegion(p.Local); err != nil {
		return err
	}
	if err := p.Remote.check(peer, op == Write, p.RemoteOffset, p.Len); err != nil {
		return err
	}
	switch size := p.Local.span.Len(); {
	case p.LocalOffset < 0 || p.LocalOffset > size-p.Len:
		return invalid("%d bytes at offset %d are outside the local region of %d", p.Len, p.LocalOffset, size)
	case p.Len > wire.MaxSize-pl.size:
		return invalid("the pieces are more than any memory")
	case p.Len == 0:
		return nil
	}
	next := piece{pl.pairOf(pairName{p.Local, p.Remote.key.ID}), p.LocalOffset, p.RemoteOffset, p.Len}
	pl.size, pl.pairs[next.pair].end = pl.size+p.Len, max(pl.pairs[next.pair].end, p.RemoteOffset+p.Len)
	pl.pairs[next.pair].size += p.Len
	if n := len(pl.pieces); n > 0 && pl.pieces[n-1].joins(next) {
		pl.pieces[n-1].size += next.size
	} else {
		pl.pieces = append(pl.pieces, next)
	}
	return nil
}

func (p piece) joins(next piece) bool {
	return p.pair == next.pair && p.local+p.size == next.local && p.remote+p.size == next.remote
}

// pairOf needs no index for the first pair, nor while the pair stays the same.
func (pl *plan) pairOf(name pairName) int {
	if n := len(pl.pieces); n > 0 {
		if last := pl.pieces[n-1].pair; pl.pairs[last].pairName == name {
			return last
		}
		if i := pl.index[name]; pl.pairs[i].pairName == name {
			return i
		}
		if pl.index == nil {
			pl.index = map[pairName]int{}
		}
		pl.index[name] = len(pl.pairs)
	}
	pl.pairs = append(pl.pairs, pair{pairName: name, local: name.region.span})
	return len(pl.pairs) - 1
}

// cursor is how far through its pieces a transfer has come.
type cursor struct{ piece, bytes int }

// cut returns the next piece, or as much of it as limit allows, and moves past it.
func (pl *plan) cut(at *cursor, limit int) piece {
	p := pl.pieces[at.piece]
	p = piece{p.pair, p.local + at.bytes, p.remote + at.bytes, p.size - at.bytes}
	if p.size > limit {
		p.size, at.bytes = limit, at.bytes+limit
	} else {
		*at = cursor{piece: at.piece + 1}
	}
	return p
}

// Write copies the pieces to the peer, and returns when they are there. If ctx ends
// first the transfer is cancelled; see [Transfer.Cancel].
func (p *Peer) Write(ctx context.Context, pieces ...Piece) error {
	return p.transfer(ctx, "Write", Write, pieces, PostOptions{})
}

// Read copies the pieces from the peer, as Write does to it.
func (p *Peer) Read(ctx context.Context, pieces ...Piece) error {
	return p.transfer(ctx, "Read", Read, pieces, PostOptions{})
}

// Notify sends a notification by itself, and returns when the peer has queued it.
func (p *Peer) Notify(ctx context.Context, data []byte) error {
	if data == nil {
		data = []byte{}
	}
	return p.transfer(ctx, "Notify", Write, nil, PostOptions{Notification: data})
}

func (p *Peer) transfer(ctx context.Context, call string, op Op, pieces []Piece, options PostOptions) error {
	t := p.transfers.get()
	t.init(p.engine, p, call)
	t.forgetAddresses()
	err := cmp.Or(ctx.Err(), t.prepare(p, op, pieces))
	if err == nil {
		err = t.post(&options)
	}
	if err != nil {
		return p.wrap(call, err)
	}
	t.helpWhileWaiting(ctx)
	err = t.waitOrStop(ctx, t.Cancel)
	if err == nil && cap(t.pieces) <= inlineChunk.pieces && cap(t.notification) <= usualAhead {
		p.transfers.put(t)
	}
	return err
}
