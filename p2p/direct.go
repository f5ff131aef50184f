package p2p

import (
	"cmp"
	"context"
	"errors"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// share is how much of a transfer is copied at a stretch. Between two, other transfers
// have their turn, and a cancel or a revocation takes hold.
type share struct{ pieces, bytes int }

var (
	// briefShare is what the caller of Post copies itself, in about the time of a hand-over.
	briefShare = share{64, 1 << 20}
	cpuShare   = share{4096, 4 << 20}
	// deviceShare is large because each costs two calls of the driver, and a wait.
	deviceShare = share{16384, 64 << 20}
)

// signalsDirectly reports whether the signal is worth a window. With a notification, a frame goes anyway.
func (t *Transfer) signalsDirectly() bool { return t.flags == wire.Signals }

// knownRoutes sets the windows if that takes no waiting.
func (t *Transfer) knownRoutes(l *link) bool {
	if l.direct == nil || t.then != nil {
		return true
	}
	for i := range t.pairs {
		p := &t.pairs[i]
		known, ok := l.knownRoute(p.key, p.local)
		if !ok {
			return false
		}
		p.window = known.window
	}
	if t.signalsDirectly() {
		known, ok := l.knownRoute(t.signal.Key.key.ID, device.Span{})
		if !ok {
			return false
		}
		t.signalWindow = known.window
	}
	return t.knownLocals(l)
}

// findRoutes sets the windows, in one round trip for all the keys that are new.
func (t *Transfer) findRoutes(ctx context.Context, l *link) error {
	if l.direct == nil || t.then != nil {
		return nil
	}
	asked := make([]*borrowed, len(t.pairs))
	for i := range t.pairs {
		asked[i] = l.borrow(t.pairs[i].key)
	}
	if t.signalsDirectly() {
		found, err := l.borrow(t.signal.Key.key.ID).route(ctx, device.Span{})
		if t.signalWindow = found.window; err != nil {
			return err
		}
	}
	for i, b := range asked {
		found, err := b.route(ctx, t.pairs[i].local)
		if t.pairs[i].window = found.window; err != nil {
			return err
		}
	}
	return t.findLocals(ctx, l)
}

func (t *Transfer) goesDirectly(l *link) bool {
	for i := range t.pairs {
		w := t.pairs[i].window
		if choosy, ok := w.(transport.Choosy); w == nil || ok && !choosy.Suits(len(t.pieces), t.size) {
			return false
		}
	}
	return l.direct != nil
}

// needsDevice reports whether a device makes some of the copies.
func (t *Transfer) needsDevice() bool {
	for i := range t.pairs {
		if p := &t.pairs[i]; !transport.OnCPU(p.local) || !transport.OnCPU(p.window.Span()) {
			return true
		}
	}
	return false
}

func (t *Transfer) isBrief() bool {
	return len(t.pieces) <= briefShare.pieces && t.size <= briefShare.bytes && !t.needsDevice()
}

// copyInTurn copies one share, and queues the transfer again if there is more.
func (t *Transfer) copyInTurn() {
	err := t.holds.Hold()
	if err == nil {
		err = t.copyShare()
		t.holds.Release()
	}
	if errors.Is(err, errs.ErrPeerLost) {
		t.link.breakOff(err)
	}
	// A copy into the mapping of a dead peer works, and means nothing.
	if err = cmp.Or(t.peer.Err(), err); err == nil && t.cursor.piece < len(t.pieces) {
		t.link.copier.submit(t)
		return
	}
	if err == nil && t.signalWindow != nil {
		err = t.raiseSignal()
	}
	t.answered(err)
}

func (t *Transfer) copyShare() (err error) {
	if t.batch == nil {
		t.batch = t.link.direct.(transport.Copier).NewBatch()
	}
	left, write := cpuShare, t.op == Write
	if t.needsDevice() {
		left = deviceShare
	}
	for t.cursor.piece < len(t.pieces) && left.pieces > 0 && left.bytes > 0 {
		p := t.cut(&t.cursor, left.bytes)
		pair := &t.pairs[p.pair]
		if err = t.enter(pair); err != nil {
			break
		}
		t.batch.Add(write, pair.local.Slice(p.local, p.size), pair.window, p.remote)
		left = share{left.pieces - 1, left.bytes - p.size}
	}
	err = cmp.Or(err, t.batch.Run())
	t.leaveWindows()
	return err
}

// enter holds the pair's window until the end of the share.
func (t *Transfer) enter(pair *pair) (err error) {
	if !pair.entered {
		if err = pair.window.Enter(t.op == Write, pair.end); err == nil {
			pair.entered, t.entered = true, append(t.entered, pair)
		}
	}
	return err
}

func (t *Transfer) leaveWindows() {
	for _, pair := range t.entered {
		pair.entered = false
		pair.window.Leave()
	}
	t.entered = emptied(t.entered)
}

// raiseSignal leaves a signal that has no address here to a frame.
func (t *Transfer) raiseSignal() error {
	span := t.signalWindow.Span()
	if span.UnsafePointer() == nil {
		return nil
	}
	if err := t.signalWindow.Enter(true, t.signal.Offset+signalSize); err != nil {
		return err
	}
	defer t.signalWindow.Leave()
	word, err := transport.Word(span, t.signal.Offset)
	if err != nil {
		return err
	}
	wait.Synchronize()
	word.Add(t.signal.Add)
	t.link.direct.(transport.Copier).Wake(word)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.flags = 0
	return nil
}
