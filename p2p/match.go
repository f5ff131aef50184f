package p2p

import (
	"bytes"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Tag labels a message, or says which messages a receive takes. Tagged and untagged
// messages never match each other. The zero Tag is that of untagged ones.
type Tag struct {
	tagged        bool
	value, ignore uint64
}

// Untagged returns the zero Tag.
func Untagged() Tag { return Tag{} }

// Tagged returns the tag with that value.
func Tagged(value uint64) Tag { return Tag{tagged: true, value: value} }

// Ignoring returns a tag for receiving, which matches whatever the message has in those bits.
func (t Tag) Ignoring(bits uint64) Tag {
	t.ignore = bits
	return t
}

// Value returns the tag's value, and whether it has one.
func (t Tag) Value() (value uint64, tagged bool) { return t.value, t.tagged }

func (t Tag) flags() wire.Flags {
	if t.tagged {
		return wire.Tagged
	}
	return 0
}

func tagOf(flags wire.Flags, word uint64) Tag {
	if flags&wire.Tagged != 0 {
		return Tagged(word)
	}
	return Tag{}
}

func (t Tag) takes(sent Tag) bool {
	return t.tagged == sent.tagged && (t.value^sent.value)&^t.ignore == 0
}

func (t Tag) String() string {
	switch {
	case !t.tagged:
		return "untagged"
	case t.ignore == 0:
		return fmt.Sprintf("tag %#x", t.value)
	default:
		return fmt.Sprintf("tag %#x ignoring %#x", t.value, t.ignore)
	}
}

// Envelope describes a message as it was sent.
type Envelope struct {
	From *Peer
	Tag  Tag
	Len  int
}

// selector says which messages of its queue a receive or a probe takes.
type selector struct {
	from *Peer // nil for any
	tag  Tag
}

func (s selector) takes(m Envelope) bool {
	return (s.from == nil || s.from == m.From) && s.tag.takes(m.Tag)
}

// matcher pairs messages from every transport with receives, the earliest that fits first.
// No queued receive takes a queued message.
//
// It decides under its lock, and only then copies, sends or completes. It takes no other lock.
type matcher struct {
	mu               sync.Mutex
	untagged, tagged matchQueues
	wildcards        atomic.Int64 // queued receives that name no peer
	probes           atomic.Int64 // that wait
	queued           wait.Notifier
}

type matchQueues struct {
	receives postedQueue
	messages unexpectedQueue
}

// inbox is what the matcher knows of one peer. It changes under the matcher's lock.
type inbox struct {
	receives   atomic.Int64        // queued ones that name the peer
	unexpected atomic.Int64        // the cost of its messages in the unexpected queue
	rendezvous map[uint64]*Message // its rendezvous messages by key, until they are released
	dropped    error               // set once its unread messages and notifications are dropped

	// These change under the turn of the peer's inbound lane instead.
	fetched tally
	charged int64 // the part of their cost
}

// isIdleFor reports whether nothing waits for a message of the peer, and none of those waits.
func (m *matcher) isIdleFor(p *Peer) bool {
	return m.wildcards.Load()|m.probes.Load()|p.inbox.receives.Load()|p.inbox.unexpected.Load() == 0
}

func (m *matcher) queuesOf(tag Tag) *matchQueues {
	if tag.tagged {
		return &m.tagged
	}
	return &m.untagged
}

func (m *matcher) takeReceive(msg Envelope) *Receiving {
	q := m.queuesOf(msg.Tag)
	r := q.receives.take(q.receives.find(msg))
	if r != nil {
		m.count(r, -1)
	}
	return r
}

func (q *matchQueues) takeMessage(want selector) *Message {
	msg := q.messages.take(q.messages.find(want))
	if msg != nil {
		msg.From.inbox.unexpected.Add(-msg.cost())
	}
	return msg
}

func (q *matchQueues) pushUnexpected(msg *Message) {
	q.messages.push(msg)
	msg.From.inbox.unexpected.Add(msg.cost())
}

func (m *matcher) count(r *Receiving, change int64) {
	if r.want.from == nil {
		m.wildcards.Add(change)
	} else {
		r.want.from.inbox.receives.Add(change)
	}
}

// arrive gives a message to a receive or to the unexpected queue, in one hold of the lock.
// A quiet one has no reply.
func (m *matcher) arrive(l *lane, in *wire.Frame, reply *frame) error {
	on := l.link
	if l.pollable != nil && on.peer.inbound.Load() == nil {
		on.peer.inbound.Store(l)
	}
	envelope := Envelope{on.peer, tagOf(in.Flags, in.Word), len(in.Note)}
	if len(in.Ranges) > 0 {
		envelope.Len = int(in.Ranges[0].Len)
		msg := &Message{Envelope: envelope, key: in.Ranges[0].Key}
		if in.Flags&wire.Offered != 0 && on.direct != nil {
			msg.offeredOn, msg.offer = on, bytes.Clone(in.Note)
		}
		return m.arriveRendezvous(msg)
	}
	if err := on.peer.charge(messageCost(len(in.Note))); err != nil {
		return err
	}
	queues := m.queuesOf(envelope.Tag)
	m.mu.Lock()
	r := m.takeReceive(envelope)
	if r == nil {
		msg := &Message{Envelope: envelope, data: bytes.Clone(in.Note), seq: queues.messages.nextSeq()}
		msg.ack.followReply(reply)
		queues.pushUnexpected(msg)
	}
	if reply == nil {
		l.acknowledge() // before a receive can return, and its process exit
	}
	m.mu.Unlock()
	if r == nil {
		m.queued.Notify()
	} else {
		r.ack = &r.ownAck
		r.ack.followReply(reply)
		r.deliverEager(envelope, in.Note)
	}
	return nil
}

func (m *matcher) arriveRendezvous(msg *Message) error {
	if err := msg.From.charge(msg.cost()); err != nil {
		return err
	}
	box := &msg.From.inbox
	m.mu.Lock()
	if msg.key == 0 || box.rendezvous[msg.key] != nil {
		m.mu.Unlock()
		return wire.Malformed("a message has no key of its own")
	}
	if box.rendezvous == nil {
		box.rendezvous = map[uint64]*Message{}
	}
	box.rendezvous[msg.key] = msg
	if len(box.rendezvous) > maxOffers {
		msg.offer = nil // credit does not count it
	}
	m.mu.Unlock()
	return m.offer(msg)
}

// offer gives a rendezvous message to a receive, or queues it at its place in the order. That may
// be the second time, if a receive has given it up. The error says that its sender is lost.
func (m *matcher) offer(msg *Message) error {
	queues := m.queuesOf(msg.Tag)
	var r *Receiving
	m.mu.Lock()
	if msg.seq == 0 {
		msg.seq = queues.messages.nextSeq()
	}
	lost, withdrawn := msg.From.Err(), msg.withdrawn
	if lost == nil && !withdrawn {
		r = m.takeReceive(msg.Envelope)
		if r == nil {
			queues.pushUnexpected(msg)
		}
	}
	m.mu.Unlock()
	switch {
	case lost != nil: // its bytes can no longer be read
		return lost
	case withdrawn:
		msg.release(ErrCancelled)
	case r != nil:
		r.deliver(msg)
	default:
		m.queued.Notify()
	}
	return nil
}

// post gives a receive an unexpected message or queues it, in one hold of the lock.
func (m *matcher) post(r *Receiving) {
	e, from, queues := r.engine, r.want.from, m.queuesOf(r.want.tag)
	m.mu.Lock()
	msg := queues.takeMessage(r.want)
	err := r.want.closedErr(r.engine)
	if msg == nil && err == nil {
		queues.receives.push(r)
		m.count(r, 1)
	}
	m.mu.Unlock()
	switch {
	case msg != nil:
		r.deliver(msg)
	case err != nil:
		r.conclude(err)
	default:
		e.unmute(from)
	}
}

// closedErr returns an error if the peer or engine is closed, so nothing can match. The caller holds the matcher's lock.
func (s selector) closedErr(e *Engine) error {
	switch {
	case s.from == nil || s.from.Err() == nil:
		return e.work.Err()
	case s.from.inbox.dropped != nil:
		return s.from.inbox.dropped
	default:
		return s.from.Err()
	}
}

// peek returns the message that a receive would take, or why there will never be one.
func (m *matcher) peek(e *Engine, want selector) (found Envelope, ok bool, closedErr error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	messages := &m.queuesOf(want.tag).messages
	at := messages.find(want)
	if at < 0 {
		return found, false, want.closedErr(e)
	}
	return messages.entries[at].item.Envelope, true, nil
}

func (m *matcher) claim(want selector) *Message {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.queuesOf(want.tag).takeMessage(want)
}

// cancel reports whether the receive was still unmatched.
func (m *matcher) cancel(r *Receiving) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	removed := m.queuesOf(r.want.tag).receives.remove(r, r.seq)
	if removed {
		m.count(r, -1)
	}
	return removed
}

// failReceives completes the unmatched receives that fit.
func (m *matcher) failReceives(cause error, fits func(*Receiving) bool) {
	m.mu.Lock()
	failed := append(m.untagged.receives.takeAll(fits), m.tagged.receives.takeAll(fits)...)
	for _, r := range failed {
		m.count(r, -1)
	}
	m.mu.Unlock()
	for _, r := range failed {
		r.conclude(cause)
	}
	m.queued.Notify() // a probe may have to fail too
}

// dropRendezvous drops the messages of a lost peer whose bytes it still had.
func (m *matcher) dropRendezvous(from *Peer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(from.inbox.rendezvous) > 0 {
		m.drop(from, func(msg *Message) bool { return msg.key != 0 })
	}
	from.inbox.rendezvous = nil
}

// dropAll drops every message of a lost peer. Receives that name it then get cause, if there is one.
func (m *matcher) dropAll(from *Peer, cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if from.inbox.unexpected.Load() > 0 {
		m.drop(from, func(*Message) bool { return true })
	}
	if cause != nil {
		from.inbox.dropped = cause
	}
}

func (m *matcher) drop(from *Peer, fits func(*Message) bool) {
	theirs := func(msg *Message) bool { return msg.From == from && fits(msg) }
	for _, msg := range append(m.untagged.messages.takeAll(theirs), m.tagged.messages.takeAll(theirs)...) {
		from.inbox.unexpected.Add(-msg.cost())
	}
}

// waitsFor reports whether a queued receive names the peer, or any.
func (m *matcher) waitsFor(from *Peer) bool { return m.wildcards.Load()+from.inbox.receives.Load() > 0 }

// withdraw drops a message that its sender has cancelled. One that is matched or claimed
// is dropped only if it comes back.
func (m *matcher) withdraw(from *Peer, key uint64) {
	m.mu.Lock()
	msg := from.inbox.rendezvous[key]
	queued := false
	if msg != nil {
		msg.withdrawn = true
		queued = m.queuesOf(msg.Tag).messages.remove(msg, msg.seq)
	}
	if queued {
		from.inbox.unexpected.Add(-msg.cost())
	}
	m.mu.Unlock()
	if queued {
		msg.release(ErrCancelled)
	}
}

// forget follows the release of a rendezvous message.
func (m *matcher) forget(msg *Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(msg.From.inbox.rendezvous, msg.key)
}
