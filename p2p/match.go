package p2p

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/p2p/internal/fifo"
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

func (s selector) fits(m *Message) bool { return s.takes(m.Envelope) }

func (s selector) takes(m Envelope) bool {
	return (s.from == nil || s.from == m.From) && (s.tag.value^m.Tag.value)&^s.tag.ignore == 0
}

// matcher pairs messages from every transport with receives. Each waits in one list, in
// order of arrival, so the earliest that fits is the first that is found.
//
// It decides under its lock, and only then copies, sends or completes.
type matcher struct {
	mu               sync.Mutex
	untagged, tagged matchQueues
	parked           bell
}

type matchQueues struct {
	receives fifo.Queue[*Receiving]
	messages fifo.Queue[*Message]
}

func (m *matcher) queuesOf(tag Tag) *matchQueues {
	if tag.tagged {
		return &m.tagged
	}
	return &m.untagged
}

// arrive gives a message to a receive or parks it, in one hold of the lock.
func (m *matcher) arrive(from *Peer, in *wire.Frame) error {
	msg := Message{Envelope: Envelope{From: from, Len: len(in.Note)}, data: in.Note}
	if in.Flags&wire.Tagged != 0 {
		msg.Tag = Tagged(in.Word)
	}
	if len(in.Ranges) > 0 {
		if msg.key, msg.Len = in.Ranges[0].Key, int(in.Ranges[0].Len); msg.key == 0 {
			return wire.Malformed("a message has no key")
		}
	}
	if from.debt.taken.Add(msg.cost()) > creditWindow {
		return wire.Malformed("the peer has sent more messages than it has credit for")
	}
	queues := m.queuesOf(msg.Tag)
	m.mu.Lock()
	if lost := from.Err(); lost != nil && msg.key != 0 { // its bytes can no longer be read
		m.mu.Unlock()
		return lost
	}
	r, matched := queues.receives.Take(func(r *Receiving) bool { return r.want.takes(msg.Envelope) })
	if !matched {
		queues.messages.Push(&Message{Envelope: msg.Envelope, data: bytes.Clone(msg.data), key: msg.key})
	}
	m.mu.Unlock()
	if matched {
		r.deliver(&msg)
	} else {
		m.parked.ring()
	}
	return nil
}

// post gives a receive a parked message or queues it, in one hold of the lock.
func (m *matcher) post(r *Receiving) {
	queues := m.queuesOf(r.want.tag)
	m.mu.Lock()
	msg, matched := queues.messages.Take(r.want.fits)
	err := r.want.hopeless(r.engine)
	if !matched && err == nil {
		queues.receives.Push(r)
	}
	m.mu.Unlock()
	if matched {
		r.deliver(msg)
	} else if err != nil {
		r.conclude(err)
	}
}

// hopeless says why no further message will fit.
func (s selector) hopeless(e *Engine) error {
	if s.from != nil && s.from.Err() != nil {
		return s.from.Err()
	}
	return e.work.Err()
}

func (m *matcher) peek(want selector) (Envelope, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	messages := m.queuesOf(want.tag).messages.Items()
	if i := slices.IndexFunc(messages, want.fits); i >= 0 {
		return messages[i].Envelope, true
	}
	return Envelope{}, false
}

func (m *matcher) claim(want selector) (*Message, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.queuesOf(want.tag).messages.Take(want.fits)
}

// failReceives completes the unmatched receives that fit, and reports whether there were any.
func (m *matcher) failReceives(cause error, fits func(*Receiving) bool) bool {
	m.mu.Lock()
	failed := append(m.untagged.receives.TakeAll(fits), m.tagged.receives.TakeAll(fits)...)
	m.mu.Unlock()
	for _, r := range failed {
		r.conclude(cause)
	}
	m.parked.ring() // a probe may have become hopeless too
	return len(failed) > 0
}

func (m *matcher) dropMessages(fits func(*Message) bool) []*Message {
	m.mu.Lock()
	defer m.mu.Unlock()
	return append(m.untagged.messages.TakeAll(fits), m.tagged.messages.TakeAll(fits)...)
}

// withdraw drops a message that its sender has cancelled, unless it is matched or claimed.
func (m *matcher) withdraw(from *Peer, key uint64) {
	for _, msg := range m.dropMessages(func(msg *Message) bool { return msg.From == from && msg.key == key && key != 0 }) {
		from.repay(msg.cost())
		from.release(key, ErrCancelled)
	}
}

// debt is the credit that a peer has spent on messages to us.
type debt struct {
	taken atomic.Int64 // and not given back
	freed atomic.Int64 // the part of that whose messages are gone
}

// repay gives credit back, in sums worth a frame.
func (p *Peer) repay(cost int64) {
	if p.debt.freed.Add(cost) < creditWindow/8 {
		return
	}
	if freed := p.debt.freed.Swap(0); freed > 0 {
		p.debt.taken.Add(-freed)
		p.link.Load().request(wire.Frame{Kind: wire.Credit, Word: uint64(freed)}, nil)
	}
}

// release tells the sender of a long message that it is finished with, and how.
func (p *Peer) release(key uint64, outcome error) {
	header := wire.Frame{Kind: wire.Release, Flags: wire.Lazy, Word: key}
	header.SetFailure(outcome)
	p.link.Load().request(header, nil)
}
