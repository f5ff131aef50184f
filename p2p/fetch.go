package p2p

import (
	"context"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// fetchedBatch is how much credit a lane's fetched messages are charged and returned for at a time.
const fetchedBatch = 32 << 10

// fetching is a blocking receive that takes the place of the lane's reader, and copies a short message
// straight from the ring or the socket's buffer. Its other methods need the lane's turn.
type fetching struct {
	*lane
	tag    Tag // that is wanted, and at the end the message's
	into   []byte
	length int
	ack    *acknowledgement // if the sender waits for a reply
}

// fetch fails, and leaves the receive to the matcher, unless that has nothing for the peer and the next message fits and comes soon.
func (f *fetching) fetch(ctx context.Context, p *Peer, tag Tag, into device.Span) (ok bool) {
	l := p.inbound.Load()
	if l == nil || !isShort(into) || !p.engine.matcher.isIdleFor(p) || into.Hold() != nil {
		return false
	}
	f.lane, f.tag, f.into = l, tag, transport.Bytes(into)
	if l.in.turn.TryLock() {
		ok = l.in.err == nil && p.Err() == nil && l.mute() && f.run()
		l.in.turn.Unlock()
	}
	into.Release()
	if f.ack != nil {
		f.ack.await(ctx)
		if !f.ack.unwritten.Load() {
			f.ack.lane = nil
			p.engine.acknowledgements.put(f.ack)
		}
	}
	return ok
}

func (f *fetching) run() bool {
	fetched, worthwhile := f.look()
	if !fetched && worthwhile {
		// It is not counted among the pollers. Each ends with a state that wakes, so a mix-up costs only a wake-up.
		f.pollable.SetPolling(transport.Polled)
		if f.slots != nil && len(f.in.ahead) == 0 && f.link.engine.policy.Watch(f.slots.Awaited()) {
			fetched, worthwhile = f.look()
		}
		fetched = fetched || worthwhile && f.spin()
		f.pollable.SetPolling(pollingAfter(fetched))
	}
	if len(f.in.ahead) > 0 || f.owed.Load() > 0 {
		f.takeWholeFrames()
	}
	return fetched
}

func (f *fetching) spin() bool {
	for s := f.link.engine.newSpin(); s.again(); {
		if fetched, worthwhile := f.look(); fetched || !worthwhile {
			return fetched
		}
	}
	return false
}

// look takes in at most one frame, and never waits.
func (f *fetching) look() (fetched, worthwhile bool) {
	in := &f.in
	if f.slots != nil && len(in.ahead) == 0 {
		record := f.slots.Peek()
		if len(record) == 0 {
			return false, true
		}
		wait.Synchronize()
		if size := f.take(record); size > 0 {
			f.slots.Consume(size, len(record))
			return true, true
		}
	}
	if needed := wire.Needed(in.ahead); needed > len(in.room) || needed > len(in.ahead) && f.readAhead(needed) != nil {
		return false, false
	}
	if size := f.take(in.ahead); size > 0 {
		in.ahead = in.ahead[size:]
		return true, true
	}
	if f.takeWholeFrame() {
		f.flush()
	}
	return false, in.err == nil && f.link.engine.matcher.isIdleFor(f.link.peer)
}

// take receives the message that the bytes begin with, if it fits, and returns the size of its frame.
func (f *fetching) take(bytes []byte) (size int) {
	flags, id, word, note := wire.ParseEager(bytes)
	tag := tagOf(flags, word)
	if note == nil || !f.tag.takes(tag) || len(note) > len(f.into) || f.owed.Load() >= maxOwed {
		return 0
	}
	f.tag, f.length = tag, copy(f.into, note)
	f.link.peer.countFetched(f.link, f.length)
	if flags&wire.Quiet != 0 {
		f.acknowledge()
	} else {
		f.reply(id, flags)
	}
	return wire.HeaderSize + f.length
}

func (f *fetching) reply(id uint32, flags wire.Flags) {
	f.owed.Add(1)
	reply := f.newReply(id, flags)
	if !reply.lazy {
		f.ack = f.link.engine.acknowledgements.get()
		f.ack.followReply(reply)
	}
	f.push(reply)
}

func (p *Peer) countFetched(on *link, size int) {
	box := &p.inbox
	box.fetched.add(size)
	cost := box.fetched.cost() - box.charged
	if cost < fetchedBatch {
		return
	}
	box.charged += cost
	if err := p.charge(cost); err != nil {
		on.abort(err)
		return
	}
	p.returnCredit(cost)
}

// acknowledge counts a quiet message. The caller has the turn.
func (l *lane) acknowledge() {
	if l.slots != nil {
		l.slots.Acknowledge()
	}
}

// mute lets quiet messages wait in the ring for the next fetch, and wake nobody. It fails if
// the matcher waits for them. One that begins to wait later counts itself first, and then unmutes.
func (l *lane) mute() bool {
	p := l.link.peer
	if !l.in.muted.Load() {
		l.setMuted(true)
	}
	idle := p.engine.matcher.isIdleFor(p)
	if !idle {
		l.setMuted(false)
	}
	return idle
}

func (l *lane) setMuted(muted bool) {
	l.in.pollers.mu.Lock()
	defer l.in.pollers.mu.Unlock()
	if l.in.muted.Store(muted); l.slots != nil {
		l.slots.Mute(muted)
	}
}

// unmute has the messages of the peer, or of all if it is nil, taken in as they come.
func (e *Engine) unmute(from *Peer) {
	unmute := func(l *lane) {
		if l != nil && l.in.muted.Load() && l.link.readers.Hold() == nil {
			l.setMuted(false)
			l.link.readers.Release()
		}
	}
	if from != nil {
		unmute(from.inbound.Load())
		return
	}
	for _, l := range e.listLinks() {
		unmute(l.express())
	}
}
