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

// chunkLimit is how much of a transfer is copied at a time. Between two chunks, other
// transfers run, and a cancel or a revocation takes effect.
type chunkLimit struct{ pieces, bytes int }

var (
	// inlineChunk is what the caller of Post copies itself, in about the time that waking a worker takes.
	inlineChunk = chunkLimit{64, 1 << 20}
	cpuChunk    = chunkLimit{4096, 4 << 20}
	// deviceChunk is large because each costs two calls of the driver, and a wait.
	deviceChunk = chunkLimit{16384, 64 << 20}
)

// signalsDirectly reports whether the signal needs a direct route. With a notification, a frame goes anyway.
func (t *Transfer) signalsDirectly() bool { return t.flags == wire.Signals }

// knownRoutes sets the remote memories if that takes no waiting.
func (t *Transfer) knownRoutes(l *link) bool {
	if t.pull != nil {
		return t.pull.knowsRoute()
	}
	if l.direct == nil {
		return true
	}
	for i := range t.pairs {
		p := &t.pairs[i]
		known, ok := l.knownRoute(p.key, p.local)
		if !ok {
			return false
		}
		p.remote, p.scatter = known.remote, known.scatter
	}
	if t.signalsDirectly() {
		known, ok := l.knownRoute(t.signal.Key.key.ID, device.Span{})
		if !ok {
			return false
		}
		t.signalMemory, t.signalScatter = known.remote, known.scatter
	}
	return t.knownLocals(l)
}

// findRoutes sets the remote memories, in one round trip for all the keys that are new.
func (t *Transfer) findRoutes(ctx context.Context, l *link) error {
	if t.pull != nil {
		t.pull.findRoute(ctx)
		return nil
	}
	if l.direct == nil {
		return nil
	}
	asked := make([]*keyImport, len(t.pairs))
	for i := range t.pairs {
		asked[i] = l.importKey(t.pairs[i].key)
	}
	if t.signalsDirectly() {
		found, err := l.importKey(t.signal.Key.key.ID).route(ctx, device.Span{})
		if err != nil {
			return err
		}
		t.signalMemory, t.signalScatter = found.remote, found.scatter
	}
	for i, b := range asked {
		found, err := b.route(ctx, t.pairs[i].local)
		if err != nil {
			return err
		}
		t.pairs[i].remote, t.pairs[i].scatter = found.remote, found.scatter
	}
	return t.findLocals(ctx, l)
}

func (t *Transfer) goesDirectly(l *link) bool {
	copies := t.copies()
	for i := range t.pairs {
		w := t.pairs[i].remote
		if limited, ok := w.(transport.SizeLimited); w == nil || ok && !limited.Suits(copies, t.size) {
			return false
		}
	}
	return l.direct != nil
}

// needsDevice reports whether a device makes some of the copies.
func (t *Transfer) needsDevice() bool {
	for i := range t.pairs {
		if p := &t.pairs[i]; !transport.OnCPU(p.local) || !transport.OnCPU(p.remote.Span()) {
			return true
		}
	}
	return false
}

func (t *Transfer) fitsInline() bool {
	return t.copies() <= inlineChunk.pieces && t.size <= inlineChunk.bytes && !t.needsDevice()
}

// startCopying has a short copy made here, and any other by the link's worker.
func (t *Transfer) startCopying() {
	if t.batch == nil {
		t.batch = t.link.direct.(transport.Copier).NewBatch()
	}
	if t.fitsInline() {
		t.copyNext()
		return
	}
	t.takesHelp.Store(len(t.pairs) > 0 && t.pairs[0].remote.Span().Len() == 0)
	t.link.copier.submit(t)
}

// helpWhileWaiting lends the worker this thread, for as long as it has copies to share.
func (t *Transfer) helpWhileWaiting(ctx context.Context) {
	if !t.takesHelp.Load() {
		return
	}
	for s := t.engine.newSpin(); t.takesHelp.Load() && ctx.Err() == nil && s.again(); {
		if t.batch.Help() {
			s = t.engine.newSpin()
		}
	}
}

// Done reports whether the transfer has finished, and its error if it failed. It waits for nothing, but
// may copy 256 KiB of a transfer on the path [Attached], so that a thread which polls is not wasted.
func (t *Transfer) Done() (bool, error) {
	if t.takesHelp.Load() {
		t.batch.Help()
	}
	return t.operation.Done()
}

// Wait returns the transfer's error once it has finished. If ctx ends first, the
// transfer goes on, and still uses its memory.
func (t *Transfer) Wait(ctx context.Context) error {
	if t.reposts.Load() {
		return nil
	}
	t.helpWhileWaiting(ctx)
	return t.operation.Wait(ctx)
}

// copyNext copies one chunk, and queues the transfer again if there is more.
func (t *Transfer) copyNext() {
	err := t.holds.Hold()
	if err == nil {
		err = t.copyChunk()
		t.holds.Release()
	}
	if errors.Is(err, errs.ErrPeerLost) {
		t.link.abort(err)
	}
	// A copy into the mapping of a dead peer works, and means nothing.
	err = cmp.Or(t.peer.Err(), err)
	if err == nil && t.cursor.piece < len(t.pieces) {
		t.link.copier.submit(t)
		return
	}
	if err == nil && t.signalMemory != nil {
		err = t.raiseSignal()
	}
	t.copied(err)
}

// copied ends the direct part of a transfer.
func (t *Transfer) copied(err error) {
	t.takesHelp.Store(false)
	if t.pull != nil {
		err = t.pull.afterDirect(err)
	}
	t.answered(err)
}

func (t *Transfer) copyChunk() (err error) {
	left, write := cpuChunk, t.op == Write
	if t.needsDevice() {
		left = deviceChunk
	}
	for t.cursor.piece < len(t.pieces) && left.pieces > 0 && left.bytes > 0 {
		place, size := t.locate(t.cursor)
		p := t.cut(&t.cursor, min(size, left.bytes))
		pair := &t.pairs[p.pair]
		err = t.enter(pair)
		if err != nil {
			break
		}
		t.batch.Add(write, pair.local.Slice(p.local, p.size), pair.remote, place)
		left = chunkLimit{left.pieces - 1, left.bytes - p.size}
	}
	err = cmp.Or(err, t.batch.Run())
	t.leaveRemotes()
	return err
}

// enter holds the pair's remote memory until the end of the chunk.
func (t *Transfer) enter(pair *pair) error {
	if pair.entered {
		return nil
	}
	err := enterRemote(pair.remote, pair.scatter, t.op == Write, pair.end)
	if err == nil {
		pair.entered, t.entered = true, append(t.entered, pair)
	}
	return err
}

func (t *Transfer) leaveRemotes() {
	for _, pair := range t.entered {
		pair.entered = false
		pair.remote.Leave()
	}
	t.entered = emptied(t.entered)
}

// raiseSignal adds to the signal and wakes its waiters. One that has no address here is left to a frame.
func (t *Transfer) raiseSignal() error {
	span := t.signalMemory.Span()
	if span.UnsafePointer() == nil {
		return nil
	}
	if err := enterRemote(t.signalMemory, t.signalScatter, true, t.signal.Offset+signalSize); err != nil {
		return err
	}
	defer t.signalMemory.Leave()
	place, err := placeSignal(t.signalScatter, t.signal.Offset)
	if err != nil {
		return err
	}
	word, err := transport.Word(span, place)
	if err != nil {
		return err
	}
	wait.Synchronize()
	word.Add(t.signal.Add)
	t.link.direct.(transport.Copier).Wake(word)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.flags, t.word = 0, word
	return nil
}
