package recorder

import (
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/wait"
)

// Capacity is the number of calls that a rank's log holds.
const Capacity = 1024

// kinds is the number of kinds of call.
const kinds = int(driver.ReduceScatterV) + 1

// log is the start of a rank's record in shared memory. A pair of sequences for each peer follows it.
//
// Only its rank writes it, with plain stores, since ordered ones would show in the latency of
// small calls. So a reader checks each entry and sequence for being torn.
type log struct {
	entries [Capacity]entry

	// made counts the calls so far, of which all before oldest have ended. blocked is 1 + the
	// number of the first that has not, if its stream was last seen busy with other work.
	made, oldest, blocked uint64
	collectives           sequence
	balance               balance
	exchanges             uint64 // counts AllToAllV
	lastEnd               uint64 // of the call before oldest
	brief                 uint64 // the count of calls as of the latest brief one
	sample                sample // the latest brief call that was timed
	totals                [kinds]total
	// head is the entry of oldest, once later calls have overwritten that.
	head entry
	// moved is when a stream was last seen to finish a call, or to be busy with other work.
	moved uint64

	_ [64]byte // other ranks read the rest often
	// beat is when the rank's watcher last ran.
	beat            atomic.Uint64
	closing, failed atomic.Bool
}

// sample is the time that a call of that kind and size has taken.
type sample struct {
	what          what
	count, cycles uint64
}

type total struct{ calls, bytes, cycles uint64 }

// sequence is a rank's collectives, or its messages to or from one peer. Its digest covers all
// their signatures, so equal digests at one count mean equal calls all the way.
type sequence struct{ count, digest uint64 }

// The low bits of a digest repeat the count.
const countBits = 1<<16 - 1

func mix(a, b uint64) uint64 {
	x := (a ^ b) * 0x9e3779b97f4a7c15
	return x ^ x>>29
}

func (s *sequence) add(signature uint64) (count, digest uint64) {
	count = s.count + 1
	digest = mix(s.digest, signature)<<16 | count&countBits
	s.count, s.digest = count, digest
	return count, digest
}

// load gives up on a rank that has stopped between its two stores, and returns no digest.
func (s *sequence) load() (seen sequence) {
	for range 100 {
		seen = sequence{atomic.LoadUint64(&s.count), atomic.LoadUint64(&s.digest)}
		if seen.count&countBits == seen.digest&countBits {
			return seen
		}
	}
	return sequence{count: seen.count}
}

// balance sums hashes of the parts that a rank has sent in AllToAllV, less those that it has
// expected. Over all ranks it is zero if they agree. weighted multiplies each by its receiver, and so tells which did not.
type balance struct{ plain, weighted uint32 }

func (b *balance) add(sender, receiver int, signature uint64, sign uint32) {
	hash := sign * (uint32(mix(mix(uint64(sender)<<32|uint64(receiver), 1), signature)>>32) | 1)
	b.plain += hash
	b.weighted += hash * uint32(receiver)
}

// entry is one call, in one cache line.
type entry struct {
	what     what
	count    uint64
	sequence sequence // as of this call
	balance  balance
	began    uint64
	check    uint64
	ended    uint64 // 0 until then
}

func (e *entry) checksum(number uint64) uint64 {
	return number ^ uint64(e.what) ^ e.count ^ e.sequence.count<<32 ^ e.sequence.digest ^ e.began ^ uint64(e.balance.plain)<<32 ^ uint64(e.balance.weighted)
}

// what packs a call's kind, type, operator and peer, from the low byte up, and the flags.
type what uint64

const (
	onStream what = 1 << (48 + iota)
	// continued marks each call of a group but the last.
	continued
	// A call that is captured or replayed matches only such calls.
	captured
	replayed
)

// phaseShift puts those two flags above any count in a signature.
const phaseShift = 4

func (w what) phase() what { return w & (captured | replayed) }

// phaseName says how a call in a graph was made, or is "".
func (w what) phaseName() string {
	return [...]string{"", "captured", "replayed", ""}[w.phase()/captured]
}

func whatOf(call *driver.Call) what {
	asked := call.Asked()
	return what(asked.Kind) | what(asked.Type)<<8 | what(asked.Op)<<16 | what(call.Peer)<<24
}

// Signature returns a hash of what must be equal in a call and its counterparts on other ranks.
func Signature(call *driver.Call) uint64 { return whatOf(call).signature(call.Count) }

func (w what) signature(count int) uint64 {
	if kind := driver.Kind(w); kind == driver.Send || kind == driver.Recv {
		return MessageSignature(driver.DataType(w>>8), count) | uint64(w.phase())<<phaseShift
	}
	return mix(uint64(w)<<20+uint64(w.phase())>>48+1, uint64(count)*0xd6e8feb86659fd93)
}

// MessageSignature is [Signature] for a Send, a Recv or a part of an AllToAllV. It is exact, in 56 bits.
func MessageSignature(t driver.DataType, count int) uint64 { return uint64(count)<<4 | uint64(t) }

func logSize(ranks int) int {
	return int(unsafe.Sizeof(log{})) + ranks*int(unsafe.Sizeof([2]sequence{}))
}

// messages returns the sequence of a Send to the peer, or of a Recv from it.
func (l *log) messages(kind driver.Kind, peer int) *sequence {
	pairs := unsafe.Add(unsafe.Pointer(l), unsafe.Sizeof(*l))
	return &(*[2]sequence)(unsafe.Add(pairs, peer*int(unsafe.Sizeof([2]sequence{}))))[kind-driver.Send]
}

func (l *log) entry(number uint64) *entry { return &l.entries[number%Capacity] }

// advanceEvery has the time of calls counted in batches, well before they are overwritten.
const advanceEvery = Capacity / 16

// append logs a call, and returns its number in its sequence. The digest also covers partsBefore.
func (l *log) append(call *driver.Call, flags what, rank int, now, partsBefore uint64) uint64 {
	s, count, bytes := &l.collectives, call.Count, max(call.Send.Len(), call.Recv.Len())
	switch call.Kind {
	case driver.Send, driver.Recv:
		s = l.messages(call.Kind, call.Peer)
	case driver.AllToAllV:
		count = l.addParts(call, rank)
		bytes = count * call.Type.Size()
	default:
	}
	number, w := l.made, whatOf(call)|flags.phase()
	index, digest := s.add(w.signature(call.Count) ^ partsBefore<<40)
	if number%advanceEvery == 0 {
		l.advance()
	}
	e := l.entry(number)
	e.ended = 0
	e.what, e.count = w|flags, uint64(count)
	e.sequence = sequence{index, digest}
	e.balance, e.began = l.balance, now
	e.check = e.checksum(number)
	l.made = number + 1
	t := &l.totals[w&0xff]
	if driver.Kind(w) == call.Kind || call.Peer == 0 { // an uneven collective is logged once for each rank
		t.calls++
	}
	t.bytes += uint64(bytes)
	return index
}

// addParts returns the number of elements that are sent.
func (l *log) addParts(call *driver.Call, rank int) (sent int) {
	for peer, part := range call.SendParts {
		l.balance.add(rank, peer, MessageSignature(call.Asked().Type, part.Count), 1)
		l.balance.add(peer, rank, MessageSignature(call.Asked().Type, call.RecvParts[peer].Count), ^uint32(0))
		sent += part.Count
	}
	return sent
}

// advance moves oldest past the calls that have ended, and counts their time. Calls run
// one after another, so the time that one has spent behind another is not its own.
func (l *log) advance() {
	for l.oldest < l.made && l.made-l.oldest <= Capacity {
		e := l.entry(l.oldest)
		if e.ended == 0 {
			return
		}
		if began := max(e.began, l.lastEnd); e.ended > began {
			l.totals[e.what&0xff].cycles += e.ended - began
			l.lastEnd = e.ended
		}
		l.oldest++
	}
}

const (
	// briefSample is how many brief calls share one reading of the clock.
	briefSample = 64
	// A call of over longestBrief cycles is no sample: it was preempted, or can afford the clock.
	longestBrief = 1 << 14
)

// endOne marks the latest call as ended. That needs no lock.
func (l *log) endOne(number uint64) {
	e := l.entry(number)
	e.ended = wait.Cycles()
	if cycles := e.ended - e.began; l.brief == number+1 && cycles <= longestBrief {
		l.sample = sample{e.what, e.count, cycles}
	}
}

// keepHead comes before an append that may overwrite a call which has not ended.
func (l *log) keepHead() {
	if l.made-l.oldest == Capacity {
		l.head = *l.entry(l.oldest)
	}
}

// skipTo counts the overwritten calls before that number as ended.
func (l *log) skipTo(number uint64) {
	l.oldest = max(l.oldest, min(number, max(l.made, Capacity)-Capacity))
	l.advance()
}

// end marks the calls from first to before last as ended. Some may have been overwritten.
func (l *log) end(first, last, now uint64) {
	kept := max(l.made, Capacity) - Capacity
	for number := max(first, kept); number < last; number++ {
		l.entry(number).ended = now
	}
	if first <= l.oldest || l.oldest < kept {
		l.skipTo(last)
	} else {
		l.advance()
	}
}
