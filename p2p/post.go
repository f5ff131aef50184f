package p2p

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// MaxNotification is the longest notification, in bytes.
const MaxNotification = wire.MaxNote

// framesInFlight bounds what one transfer has under way, so that transfers take turns.
const framesInFlight = 4

// PostOptions is what may differ between two posts of a transfer.
type PostOptions struct {
	Report
	// After holds the transfer back until the event is reached, and fails it if the work
	// before the event fails. The event must stay open until then.
	After *device.Event
	// Notification, unless it is nil, is queued at the peer once all the data has moved,
	// and never after a failure. Post copies it.
	Notification []byte
	// Signal, unless its key is zero, is raised likewise.
	Signal Signal
}

// run is the state of one post. It is under mu, except that a copy on a direct path owns the cursor.
type run struct {
	link    *link
	signal  Signal
	flags   wire.Flags // the effects that are still to be sent
	cursor  cursor
	framing bool // the data goes in frames, and may begin
	striped bool
	// signalMemory is set if the signal can be raised directly.
	signalMemory  transport.RemoteMemory
	signalScatter *wire.Scatter
	word          *atomic.Uint64 // that was raised

	// pending counts frames, and the set-up, direct copy or Cancel that is under way.
	// Each ends in a call of answered, and the last one finishes the transfer.
	pending   int
	err       error
	held      int // pairs whose regions are held
	stopSetUp context.CancelCauseFunc
}

// Post starts the transfer and returns without waiting for the network. If it returns an
// error, nothing was started and nothing will be reported. The notification and signal
// follow by themselves, whether or not anyone waits.
func (t *Transfer) Post(options PostOptions) error { return t.peer.wrap("Post", t.post(&options)) }

func (t *Transfer) post(options *PostOptions) error {
	t.mu.Lock()
	if t.postAgain(options) {
		t.mu.Unlock()
		return nil
	}
	if err := t.accept(options); err != nil {
		t.mu.Unlock()
		return err
	}
	if l := t.peer.link.Load(); l != nil && options.After == nil && t.knownRoutes(l) {
		t.mu.Unlock()
		t.start(l)
		return nil
	}
	ctx, stop := context.WithCancelCause(t.peer.alive)
	t.stopSetUp = stop
	t.mu.Unlock()
	after := options.After
	t.engine.spawn(func() {
		l, err := t.setUp(ctx, after)
		stop(nil)
		if err != nil {
			t.answered(err)
		} else {
			t.start(l)
		}
	})
	return nil
}

// accept begins a run, or changes nothing.
func (t *Transfer) accept(options *PostOptions) error {
	switch {
	case t.running.Load():
		return errInFlight
	case t.op == 0:
		return invalid("the transfer's last Reset failed")
	case len(options.Notification) > MaxNotification:
		return invalid("a notification of %d bytes is over the limit of %d", len(options.Notification), MaxNotification)
	}
	t.forgetAddresses()
	t.run = run{signal: options.Signal, pending: 1}
	if t.signal != (Signal{}) {
		if err := t.signal.Key.check(t.peer, true, t.signal.Offset, signalSize); err != nil {
			return fmt.Errorf("the signal: %w", err)
		}
		t.flags |= wire.Signals
	}
	t.notification = append(t.notification[:0], options.Notification...)
	if options.Notification != nil {
		t.flags |= wire.Notifies
	}
	if err := t.peer.work.Hold(); err != nil {
		return err
	}
	err := t.holdRegions()
	if err == nil {
		err = t.begin(options.Report, Completion{Op: t.op, Peer: t.peer, Len: t.size})
	}
	if err != nil {
		t.releaseRegions()
		t.peer.work.Release()
	}
	t.holds.Reopen()
	return err
}

func (t *Transfer) holdRegions() error {
	for ; t.pull == nil && t.held < len(t.pairs); t.held++ {
		if err := t.pairs[t.held].region.local.Hold(); err != nil {
			return err
		}
	}
	return nil
}

func (t *Transfer) releaseRegions() {
	for ; t.held > 0; t.held-- {
		t.pairs[t.held-1].region.local.Release()
	}
}

// setUp does what a post must not wait for.
func (t *Transfer) setUp(ctx context.Context, after *device.Event) (*link, error) {
	l, err := t.peer.connection(ctx)
	if err == nil {
		err = t.findRoutes(ctx, l)
	}
	if err == nil && after != nil {
		err = after.Wait(ctx)
	}
	return l, cmp.Or(context.Cause(ctx), err)
}

func (t *Transfer) start(l *link) {
	if t.pull != nil && t.pull.path != "" {
		l = t.pull.imported.link // which may be the one that the peer has dialled
	}
	t.mu.Lock()
	direct := t.goesDirectly(l)
	t.link, t.framing, t.striped = l, !direct, l.isStriped(t.size)
	t.mu.Unlock()
	switch {
	case !direct:
		t.answered(nil)
	case l.poster != nil:
		t.postRMA()
	default:
		t.startCopying()
	}
}

// answered ends one pending part of the transfer, and starts what may follow it.
func (t *Transfer) answered(err error) {
	var room [framesInFlight]*frame
	t.mu.Lock()
	t.pending--
	t.err = cmp.Or(t.err, err)
	frames := room[:0]
	for f := t.nextFrame(); f != nil; f = t.nextFrame() {
		frames = append(frames, f)
	}
	finished, pull := t.pending == 0, t.pull
	err = t.err
	if finished {
		t.conclude()
	}
	t.mu.Unlock()
	for _, f := range frames {
		lane := f.lane
		lane.push(f)
		lane.flush()
	}
	if finished && pull != nil {
		pull.finished(err)
	}
}

func (t *Transfer) conclude() {
	t.releaseRegions()
	if t.pull == nil {
		t.peer.record(t.op, t.size, t.err)
	}
	t.finish(t.err)
	if t.err == nil {
		t.rememberAddresses()
	}
	t.peer.work.Release()
}

// nextFrame returns nil if no frame is due now. Effects go with the data if that is one
// frame, which the target applies or refuses as a whole, and else after the last answer.
func (t *Transfer) nextFrame() *frame {
	data := t.framing && t.cursor.piece < len(t.pieces)
	if t.err != nil || t.pending >= framesInFlight || !data && (t.flags == 0 || t.pending > 0) {
		return nil
	}
	t.err = t.holds.Err()
	if t.err != nil {
		return nil
	}
	bulk := &t.link.lanes[transport.Bulk]
	if data && t.striped {
		bulk = t.link.nextStripe()
	}
	f := bulk.link.newFrame(wire.Frame{Kind: wire.Write}, t)
	f.payload.guard(&t.holds)
	size, whole := 0, true
	if data {
		whole = t.cursor == cursor{}
		t.load(f)
		size, whole = t.size, whole && t.cursor.piece == len(t.pieces)
	}
	if whole && f.Kind == wire.Write {
		f.Flags, f.Note = t.flags, t.notification
		t.flags = 0
		f.Signal = wire.Range{Key: t.signal.Key.key.ID, Offset: uint64(t.signal.Offset), Len: t.signal.Add}
	}
	f.lane = t.link.express()
	if size+len(f.Note) > smallFrame {
		f.lane = bulk
	} else if whole && f.Kind == wire.Write {
		t.allowDelay(&f.Frame)
	}
	t.pending++
	return f
}

// load gives the frame as many of the next pieces as it takes.
func (t *Transfer) load(f *frame) {
	limit := wire.MaxPayload
	if t.striped {
		limit = stripeSize(t.size)
	}
	for t.cursor.piece < len(t.pieces) && len(f.Ranges) < wire.MaxRanges && f.payload.size < limit {
		p := t.cut(&t.cursor, limit-f.payload.size)
		pair := &t.pairs[p.pair]
		f.Ranges = append(f.Ranges, wire.Range{Key: pair.key, Offset: uint64(p.remote), Len: uint64(p.size)})
		f.payload.add(pair.local.Slice(p.local, p.size))
	}
	if t.op == Write {
		f.Payload = f.payload.size
	} else {
		f.Kind = wire.Read
	}
}

// Cancel stops the transfer. When it returns, the local memory is touched no more, even
// if the peer has stalled. What was already sent may still land: the transfer finishes
// only when the peer has answered for that, or is lost, as it is after
// [Options.PeerTimeout] without an answer. Its outcome is then
// [ErrCancelled], or success if it was too late to stop.
func (t *Transfer) Cancel() {
	t.mu.Lock()
	if !t.running.Load() {
		t.mu.Unlock()
		return
	}
	t.pending++ // keeps this run from ending, and the next from beginning
	t.holds.Refuse(ErrCancelled)
	if t.stopSetUp != nil {
		t.stopSetUp(ErrCancelled)
	}
	links := [...]*link{t.link, t.peer.stripes.extra.Load()}
	t.mu.Unlock()
	for _, l := range links {
		if l != nil {
			l.evict()
			l.purge(t)
		}
	}
	wait.Forever(t.holds.Idle)
	t.mu.Lock()
	t.releaseRegions()
	t.mu.Unlock()
	t.answered(nil)
}
