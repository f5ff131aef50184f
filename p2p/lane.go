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
// and a reply never waits for a request ID, so two engines cannot block each other.
//
// Lock order: in.turn, then in.mu or out.mu, then mu. All but turn are held only over calls that
// do not block, so whoever revokes the memory of a stalled frame can take them and evict it.
type lane struct {
	link     *link
	stream   transport.Stream
	pollable transport.Pollable // the stream, if it is
	buffered transport.Buffered // likewise
	slots    transport.Slotted  // likewise
	owed     atomic.Int32       // replies that are not yet written

	mu       sync.Mutex
	replies  fifo.List[frame]
	requests fifo.List[frame]
	// byOwner indexes the queued requests, from a cancel until none is queued.
	byOwner        map[requester][]*frame
	asked          [wire.MaxRequests]*frame // by ID
	freeIDs        []uint32
	writing        bool // someone has the turn to write
	closed         error
	delayedReplies delayedReplies
	// quiet counts the messages that were sent with no request for a reply. The peer had
	// lastAcknowledged of them when a slot ring was closed.
	quiet, lastAcknowledged uint64

	out outgoing
	in  incoming
}

func (l *lane) start(link *link, stream transport.Stream) {
	l.link, l.stream = link, stream
	if !link.isExtra {
		l.pollable, _ = stream.(transport.Pollable)
	}
	l.buffered, _ = stream.(transport.Buffered)
	l.slots, _ = stream.(transport.Slotted)
	for id := range uint32(wire.MaxRequests) {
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
	if f.Payload > 0 && f.payload.device != nil && f.stage == nil {
		l.out.stager.jobs.submit(stageJob{frame: f})
		return
	}
	f.encode()
	l.mu.Lock()
	closed := l.closed
	switch {
	case closed != nil:
	case f.Kind == wire.Reply:
		l.replies.Push(f, &f.place)
		l.delayedReplies.add(f)
	default:
		l.requests.Push(f, &f.place)
		l.index(f)
	}
	l.mu.Unlock()
	if closed != nil {
		f.fail(closed)
	}
}

// nextQueue returns the queue to write from, or nil. The caller holds mu.
func (l *lane) nextQueue() *fifo.List[frame] {
	switch {
	case l.replies.Len() > 0:
		return &l.replies
	case l.requests.Len() > 0 && len(l.freeIDs) > 0:
		return &l.requests
	default:
		return nil
	}
}

// isClear reports whether a frame may go past the queues. The caller holds mu.
func (l *lane) isClear() bool {
	return l.closed == nil && !l.writing && l.requests.Len()+l.replies.Len() == 0
}

// take returns the next frame to write, with its payload held, or why that cannot be.
func (l *lane) take() (*frame, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	queue := l.nextQueue()
	if queue == nil {
		return nil, nil
	}
	f := queue.Pop()
	if l.byOwner != nil {
		l.unindex(f)
	}
	l.delayedReplies.count = 0 // they all go now
	if err := f.payload.hold(); err != nil || f.Kind == wire.Reply {
		return f, err
	}
	if f.Flags&wire.Quiet != 0 {
		if f.Kind == wire.Message {
			l.quiet++
		}
		return f, nil
	}
	last := len(l.freeIDs) - 1
	id := l.freeIDs[last]
	l.freeIDs, l.asked[id] = l.freeIDs[:last], f
	wire.SetID(f.encoded, id)
	f.users.Add(1)
	return f, nil
}

// claim returns the request that a reply answers, or nil.
func (l *lane) claim(id uint32) *frame {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.asked[id]
	if f != nil {
		l.asked[id] = nil
		l.freeIDs = append(l.freeIDs, id)
	}
	return f
}

// purge fails the queued requests of a cancelled transfer.
func (l *lane) purge(owner requester) {
	l.mu.Lock()
	if l.byOwner == nil && l.requests.Len() > 0 {
		l.byOwner = map[requester][]*frame{}
		for f := range l.requests.All() {
			l.index(f)
		}
	}
	purged := slices.Clone(l.byOwner[owner])
	for _, f := range purged {
		l.requests.Remove(&f.place)
		l.unindex(f)
	}
	l.mu.Unlock()
	for _, f := range purged {
		f.fail(ErrCancelled)
	}
}

func (l *lane) index(f *frame) {
	if l.byOwner != nil && f.owner != nil {
		l.byOwner[f.owner] = append(l.byOwner[f.owner], f)
	}
}

func (l *lane) unindex(f *frame) {
	rest := slices.DeleteFunc(l.byOwner[f.owner], func(other *frame) bool { return other == f })
	switch {
	case l.requests.Len() == 0:
		l.byOwner = nil
	case len(rest) == 0:
		delete(l.byOwner, f.owner)
	default:
		l.byOwner[f.owner] = rest
	}
}

// idle reports whether all that the peer waits for is written. Some of that is requests,
// which may be waiting for an ID.
func (l *lane) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for f := range l.requests.All() {
		if f.Kind == wire.Release || f.Kind == wire.Landed {
			return false
		}
	}
	return !l.writing && l.owed.Load() == 0
}

// abandon fails every frame, now and later. The lane's goroutines have ended.
func (l *lane) abandon(cause error) {
	l.stopWriting(cause)
	l.mu.Lock()
	l.closed = cause
	if l.slots != nil {
		l.lastAcknowledged = l.slots.Acknowledged()
	}
	l.delayedReplies.stop()
	queued, asked := append(l.replies.Clear(), l.requests.Clear()...), l.asked
	clear(l.asked[:])
	l.byOwner = nil
	l.mu.Unlock()
	for _, f := range queued {
		f.fail(cause)
	}
	for _, f := range append(asked[:], l.in.truncated) {
		if f != nil {
			f.err = cause
			f.unref()
		}
	}
}
