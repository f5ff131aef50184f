package p2p

import (
	"cmp"
	"slices"
)

const (
	// scanLimit is how many entries a search looks at before it turns to the index.
	// Traffic that matches in order never builds one.
	scanLimit = 16
	// maxIndexed bounds the patterns that unexpected messages are indexed by, since each
	// takes memory for every message. A receive with a further pattern scans, and after as
	// many of those the index is rebuilt.
	maxIndexed = 16
)

// pattern is the shape of a selector: the parts of an envelope that it compares.
type pattern struct {
	directed bool
	ignore   uint64
}

// bucket is equal for a selector and the envelopes that it takes.
type bucket struct {
	from          *Peer
	value, ignore uint64
}

func (s selector) pattern() pattern { return pattern{s.from != nil, s.tag.ignore} }

func (p pattern) bucket(from *Peer, tag Tag) bucket {
	if !p.directed {
		from = nil
	}
	return bucket{from, tag.value &^ p.ignore, p.ignore}
}

// matchQueue keeps items in order of arrival, and removes any in constant amortized time.
// A removal leaves a hole, so that the index stays valid until the holes are compacted.
type matchQueue[T any] struct {
	entries []entry[T]
	first   int // entries before it are holes
	live    int
	lastSeq uint64

	// index has the positions of each bucket's entries, oldest first. It is built on demand.
	index    map[bucket][]int
	patterns map[pattern]struct{} // those of the buckets in index
}

type entry[T any] struct {
	item *T // nil for a hole
	seq  uint64
}

func (q *matchQueue[T]) nextSeq() uint64 {
	q.lastSeq++
	return q.lastSeq
}

// insert returns the item's position. Only one that comes back has a seq out of order.
func (q *matchQueue[T]) insert(item *T, seq uint64) int {
	at := len(q.entries)
	if at > 0 && seq <= q.entries[at-1].seq {
		q.compact()
		at, _ = q.search(seq)
	}
	q.entries = slices.Insert(q.entries, at, entry[T]{item, seq})
	q.live++
	return at
}

func (q *matchQueue[T]) search(seq uint64) (at int, found bool) {
	return slices.BinarySearchFunc(q.entries, seq, func(e entry[T], seq uint64) int { return cmp.Compare(e.seq, seq) })
}

// remove reports whether the item was in the queue.
func (q *matchQueue[T]) remove(item *T, seq uint64) bool {
	at, found := q.search(seq)
	if !found || q.entries[at].item != item {
		return false
	}
	q.take(at)
	return true
}

// take removes the item at a position, and returns nil for -1.
func (q *matchQueue[T]) take(at int) *T {
	if at < 0 {
		return nil
	}
	item := q.entries[at].item
	q.entries[at].item = nil
	q.live--
	for q.first < len(q.entries) && q.entries[q.first].item == nil {
		q.first++
	}
	if len(q.entries) > 2*q.live {
		q.compact()
	}
	return item
}

func (q *matchQueue[T]) takeAll(fits func(*T) bool) (taken []*T) {
	for i, e := range q.entries {
		if e.item != nil && fits(e.item) {
			taken = append(taken, e.item)
			q.entries[i].item = nil
		}
	}
	if len(taken) > 0 {
		q.live -= len(taken)
		q.compact()
	}
	return taken
}

func (q *matchQueue[T]) compact() {
	q.entries = slices.DeleteFunc(q.entries, func(e entry[T]) bool { return e.item == nil })
	if cap(q.entries) > 8*max(q.live, 1024) {
		q.entries = append([]entry[T](nil), q.entries...)
	}
	q.first = 0
	q.index, q.patterns = nil, nil
}

// scan returns the first of limit entries that fits, or -1. It is sure unless it stopped short.
func (q *matchQueue[T]) scan(limit int, fits func(*T) bool) (at int, sure bool) {
	end := min(q.first+limit, len(q.entries))
	for at := q.first; at < end; at++ {
		if item := q.entries[at].item; item != nil && fits(item) {
			return at, true
		}
	}
	return -1, end == len(q.entries)
}

func (q *matchQueue[T]) addToIndex(at int, p pattern, from *Peer, tag Tag) {
	if q.index == nil {
		q.index, q.patterns = map[bucket][]int{}, map[pattern]struct{}{}
	}
	b := p.bucket(from, tag)
	q.index[b] = append(q.index[b], at)
	q.patterns[p] = struct{}{}
}

// oldest returns the position of a bucket's first entry, or -1.
func (q *matchQueue[T]) oldest(b bucket) int {
	positions := q.index[b]
	holes := slices.IndexFunc(positions, func(at int) bool { return q.entries[at].item != nil })
	if holes < 0 {
		delete(q.index, b)
		return -1
	}
	q.index[b] = positions[holes:]
	return positions[holes]
}

// postedQueue is the receives that no message has matched. Each is indexed by its own selector.
type postedQueue struct{ matchQueue[Receiving] }

func (q *postedQueue) push(r *Receiving) {
	r.seq = q.nextSeq()
	at := q.insert(r, r.seq)
	if q.index != nil {
		q.addToIndex(at, r.want.pattern(), r.want.from, r.want.tag)
	}
}

// find returns the position of the earliest receive that takes the message, or -1.
func (q *postedQueue) find(m Envelope) int {
	earliest, sure := q.scan(scanLimit, func(r *Receiving) bool { return r.want.takes(m) })
	if !sure && len(q.patterns) > q.live/8 { // a comparison is that much cheaper than a look-up
		earliest, sure = q.scan(len(q.entries), func(r *Receiving) bool { return r.want.takes(m) })
	}
	if sure {
		return earliest
	}
	if q.index == nil {
		for at, e := range q.entries {
			if r := e.item; r != nil {
				q.addToIndex(at, r.want.pattern(), r.want.from, r.want.tag)
			}
		}
	}
	for p := range q.patterns {
		at := q.oldest(p.bucket(m.From, m.Tag))
		if at >= 0 && (earliest < 0 || at < earliest) {
			earliest = at
		}
	}
	return earliest
}

// unexpectedQueue is the messages that no receive has matched. Each is indexed by every
// pattern that has been searched for.
type unexpectedQueue struct {
	matchQueue[Message]
	misses int // searches by a pattern that the index had no room for
}

func (q *unexpectedQueue) push(m *Message) {
	at := q.insert(m, m.seq)
	for p := range q.patterns {
		q.addToIndex(at, p, m.From, m.Tag)
	}
}

// find returns the position of the earliest message that the selector takes, or -1.
func (q *unexpectedQueue) find(want selector) int {
	fits := func(m *Message) bool { return want.takes(m.Envelope) }
	earliest, sure := q.scan(scanLimit, fits)
	if sure {
		return earliest
	}
	p := want.pattern()
	_, indexed := q.patterns[p]
	if !indexed && len(q.patterns) == maxIndexed {
		q.misses++
		if q.misses%maxIndexed == 0 {
			q.index, q.patterns = nil, nil
		}
		earliest, _ = q.scan(len(q.entries), fits)
		return earliest
	}
	if !indexed {
		for at, e := range q.entries {
			if m := e.item; m != nil {
				q.addToIndex(at, p, m.From, m.Tag)
			}
		}
	}
	return q.oldest(p.bucket(want.from, want.tag))
}
