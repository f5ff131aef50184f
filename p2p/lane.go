package p2p

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/p2p/internal/fifo"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// lane carries frames both ways on one stream. Its reader never waits for its writer,
// and a reply never waits for the window, so two engines cannot block each other.
//
// Its locks are held only over calls that do not block. Whoever wants memory back from
// a stalled frame can therefore take them, and evict it.
type lane struct {
	link     *link
	stream   transport.Stream
	pollable transport.Pollable // the stream, if it is
	owed     atomic.Int32       // replies that are not yet written

	mu       sync.Mutex
	replies  fifo.Queue[*frame]
	requests fifo.Queue[*frame]
	asked    [wire.Window]*frame // by ID
	freeIDs  []uint32
	writing  bool // someone has the turn to write
	closed   error
	withheld withheld

	out outgoing
	in  incoming
}

func (l *lane) start(link *link, stream transport.Stream) {
	l.link, l.stream = link, stream
	l.pollable, _ = stream.(transport.Pollable)
	for id := range uint32(wire.Window) {
		l.freeIDs = append(l.freeIDs, id)
	}
	l.out.turn = make(chan struct{}, 1)
	l.out.stager.start(link, l.gather)
	l.in.stager.start(link, l.scatter)
	l.in.room = make([]byte, smallFrame+usualAhead)
}

// push queues a frame, which a flush must follow. It keeps no reference to the note.
func (l *lane) push(f *frame) {
	f.lane = l
	if f.Payload > 0 && f.cargo.device != nil && f.stage == nil {
		l.out.stager.jobs.submit(stageJob{frame: f})
		return
	}
	f.encode()
	l.mu.Lock()
	closed := l.closed
	switch {
	case closed != nil:
	case f.Kind == wire.Reply:
		l.replies.Push(f)
		l.withheld.add(f)
	default:
		l.requests.Push(f)
	}
	l.mu.Unlock()
	if closed != nil {
		f.fail(closed)
	}
}

// upNext returns the queue to write from, or nil. The caller holds mu.
func (l *lane) upNext() *fifo.Queue[*frame] {
	switch {
	case l.replies.Len() > 0:
		return &l.replies
	case l.requests.Len() > 0 && len(l.freeIDs) > 0:
		return &l.requests
	default:
		return nil
	}
}

// take returns the next frame to write, with its cargo held, or why that cannot be.
func (l *lane) take() (*frame, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	queue := l.upNext()
	if queue == nil {
		return nil, nil
	}
	f, _ := queue.Pop()
	l.withheld.count = 0 // they all go now
	if err := f.cargo.hold(); err != nil || f.Kind == wire.Reply {
		return f, err
	}
	last := len(l.freeIDs) - 1
	id := l.freeIDs[last]
	l.freeIDs, l.asked[id] = l.freeIDs[:last], f
	wire.SetID(f.encoded, id)
	f.users.Add(1)
	return f, nil
}

// claim returns the request that a reply answers, or nil.
func (l *lane) claim(id uint32) (f *frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f, l.asked[id] = l.asked[id], nil; f != nil {
		l.freeIDs = append(l.freeIDs, id)
	}
	return f
}

// purge fails the queued requests whose gates have been shut.
func (l *lane) purge() {
	l.mu.Lock()
	lapsed := l.requests.TakeAll(func(f *frame) bool { return f.cargo.lapsed() != nil })
	l.mu.Unlock()
	for _, f := range lapsed {
		f.fail(f.cargo.lapsed())
	}
}

// idle reports whether all that the peer waits for is written. A release is a request,
// and so may be waiting for the window.
func (l *lane) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.writing && l.owed.Load() == 0 &&
		!slices.ContainsFunc(l.requests.Items(), func(f *frame) bool { return f.Kind == wire.Release })
}

// abandon fails every frame, now and later. The lane's goroutines have ended.
func (l *lane) abandon(cause error) {
	l.stopWriting()
	l.mu.Lock()
	l.closed = cause
	l.withheld.stop()
	queued, asked := append(l.replies.Clear(), l.requests.Clear()...), l.asked
	clear(l.asked[:])
	l.mu.Unlock()
	for _, f := range queued {
		f.fail(cause)
	}
	for _, f := range append(asked[:], l.in.cutShort) {
		if f != nil {
			f.err = cause
			f.settle()
		}
	}
}
