package p2p

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/inline"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// askEvery has inline writes confirmed before their caller runs out of room for them.
const askEvery = 128

func init() {
	inline.Open = func(peer any, data, signals string) inline.Writer {
		p := peer.(*Peer)
		keys, w := p.Keys(), &p.inline
		w.peer, w.data, w.signals = p, keys[data].key.ID, keys[signals].key.ID
		return w
	}
}

// inlineWriter is an [inline.Writer]. The reply to a ping confirms all the writes before it.
type inlineWriter struct {
	peer          *Peer
	data, signals uint64 // the keys

	written, landed atomic.Uint64
	asked           atomic.Uint64 // the number that the ping in flight confirms, or 0
	changed         wait.Notifier
}

func (w *inlineWriter) Write(data []byte, offset, signalOffset int, add uint64) uint64 {
	l := w.peer.link.Load()
	if l == nil || l.transport != TCP || l.express().pollable == nil || len(data) > wire.MaxInline || w.peer.Err() != nil {
		return 0
	}
	header := wire.Frame{Kind: wire.Inline, Flags: wire.Signals | wire.Quiet, Note: data, Signal: wire.Range{Key: w.signals, Offset: uint64(signalOffset), Len: add}}
	ranges := []wire.Range{{Key: w.data, Offset: uint64(offset), Len: uint64(len(data))}}
	if len(data) == 0 {
		ranges = nil // the peer may have no data at all
	}
	if express := l.express(); express.takeTurnIfClear() {
		express.writeUnqueued(header, ranges)
	} else {
		l.request(header, nil, ranges...)
	}
	number := w.written.Add(1)
	if number%askEvery == 0 {
		w.Ask()
	}
	return number
}

func (w *inlineWriter) Landed(number uint64) (bool, error) {
	err := w.peer.Err() // first, since a peer that closes says what has landed
	if w.landed.Load() >= number {
		return true, nil
	}
	return false, w.peer.wrap("Write", err)
}

func (w *inlineWriter) Ask() {
	written := w.written.Load()
	if written <= w.landed.Load() || w.peer.work.Hold() != nil { // the hold has its silence noticed
		return
	}
	if !w.asked.CompareAndSwap(0, written) {
		w.peer.work.Release()
		return
	}
	w.peer.link.Load().request(wire.Frame{Kind: wire.Credit}, w)
}

func (w *inlineWriter) answered(err error) {
	if err == nil {
		w.confirm(w.asked.Load())
	}
	w.asked.Store(0)
	w.changed.Notify()
	w.peer.work.Release()
}

func (w *inlineWriter) confirm(number uint64) {
	for known := w.landed.Load(); known < number && !w.landed.CompareAndSwap(known, number); {
		known = w.landed.Load()
	}
}

func (w *inlineWriter) Await(ctx context.Context, number uint64) {
	isOver := func() bool { return w.landed.Load() >= number || w.peer.Err() != nil }
	for !isOver() && ctx.Err() == nil {
		w.Ask()
		isAnswered := func() bool { return w.asked.Load() == 0 || isOver() }
		if !w.peer.engine.spinUntil(&w.peer.engine.policy, w.peer, isAnswered) {
			_ = w.changed.Await(ctx, w.peer.alive, isAnswered) // the loop looks at both contexts
		}
	}
}

// landInline stores a peer's inline write. No reply could carry a refusal, so that ends the link.
func (l *lane) landInline(in *wire.Frame) error {
	e, from := l.link.engine, l.link.peer
	l.in.mu.Lock()
	defer l.in.mu.Unlock()
	fx, err := e.effectsOf(from, in)
	if err == nil && len(in.Ranges) > 0 {
		err = e.store(from, in.Ranges[0], in.Note)
	}
	if err == nil {
		err = fx.apply(from)
	}
	if err != nil {
		return fmt.Errorf("its inline write was refused: %w", err)
	}
	l.in.landed++
	return nil
}

func (e *Engine) store(from *Peer, to wire.Range, data []byte) error {
	key, err := e.keys.find(from, to.Key)
	if err != nil {
		return err
	}
	if err := key.allows(true, to.Offset, to.Len); err != nil {
		return err
	}
	if key.scatter != nil || !transport.OnCPU(key.span) {
		return invalid("its key is for scattered or device memory")
	}
	if err := key.holds.Hold(); err != nil {
		return err
	}
	wait.Synchronize()
	copy(transport.Bytes(key.span)[to.Offset:], data)
	key.holds.Release()
	return nil
}

// reportLanded is for a link that closes, since the peer's next ping will come too late.
func (l *link) reportLanded() {
	in := &l.express().in
	in.mu.Lock()
	landed := in.landed
	in.mu.Unlock()
	if landed > 0 {
		l.request(wire.Frame{Kind: wire.Landed, Word: landed}, nil)
	}
}
