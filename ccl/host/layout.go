package host

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/internal/base/wait"
)

const (
	maxRanks = 1024

	cacheLine = 64
	// cacheLinePair is two cache lines, which CPUs fetch in pairs.
	cacheLinePair = 2 * cacheLine

	// maxInSlot is the largest input that shares the flag's cache line.
	maxInSlot = cacheLine / 2
	// maxInline is the largest input that travels in the first round.
	maxInline = 8 << 10
	// inlineBudget bounds what one rank reads in that round, from all ranks together.
	inlineBudget = 32 << 10
	// stageSize is what a rank can pass on in one round.
	stageSize = 512 << 10
	// stageSkew keeps a stage out of step with page-aligned buffers. A CPU holds back a load
	// whose low 12 address bits are those of a recent store (4K aliasing).
	stageSkew = 4<<10 - 512
	// ringBudget is shared by the rings from all other ranks.
	ringBudget = 2 << 20
	maxRing    = 512 << 10
)

// area is the start of each rank's shared memory. A ring from each rank follows it.
type area struct {
	_      [stageSkew]byte
	stages [2][stageSize]byte
	// slots serve even and odd rounds in turn. A rank fills one only when all ranks
	// have posted the round in between, and so have finished reading it.
	slots [2]slot
	// verdict is what the rank's children in a tree read. It changes only when they have posted the next round.
	verdict header
	_       [cacheLinePair - unsafe.Sizeof(header{})]byte

	// progress is 2k-1 during the rank's kth collective, and 2k after it.
	progress atomic.Uint64
	closed   atomic.Uint32
	_        [cacheLinePair - 12]byte

	// The rank sleeps on wakeUps. awaited says for whom: 1 + a rank, anyRank, or 0 if it is awake.
	wakeUps wait.Counter
	awaited atomic.Uint32
	// failed is set once the communicator has failed. It is cheaper to read than Err.
	failed   atomic.Bool
	cpu      atomic.Uint32 // on which the rank last yielded
	identity identity
	_        [cacheLinePair - 56]byte
}

const anyRank = 1<<32 - 1

// slot is what a rank shows in one round. The flag, the call and an input of a few
// elements share a cache line, so that one transfer carries them all.
type slot struct {
	header
	inline      [maxInSlot]byte // or the places
	factor      float64
	factorRound uint64 // in which it was given
	parts       parts
	_           [cacheLinePair - 88]byte
}

type header struct {
	round atomic.Uint64
	terms terms
}

// places says where a rank's buffers lie: in its windows, or else the input in its process.
type places struct {
	windows    uint64 // the fingerprint of its open windows
	send, recv place
	address    uintptr
}

func (s *slot) places() *places { return (*places)(unsafe.Pointer(&s.inline)) }

// ring carries the messages of one sender to one receiver. Its bytes follow it.
type ring struct {
	written atomic.Uint64
	_       [cacheLinePair - 8]byte
	read    atomic.Uint64
	_       [cacheLinePair - 8]byte
}

// layout is what depends on the number of ranks.
type layout struct {
	rings    int
	ringSize int // a power of two
	// piece is the part of a stage that is meant for one rank.
	piece int
	// inlineLimit is the largest input on the inline route.
	inlineLimit int
}

func newLayout(ranks int) layout {
	return layout{
		rings:       ranks,
		ringSize:    min(maxRing, 1<<(bits.Len(uint(ringBudget/ranks))-1)),
		piece:       stageSize / ranks / cacheLine * cacheLine,
		inlineLimit: min(maxInline, inlineBudget/ranks),
	}
}

func (l layout) ringOffset(sender int) int {
	return int(unsafe.Sizeof(area{})) + sender*(int(unsafe.Sizeof(ring{}))+l.ringSize)
}

func (l layout) size() int { return l.ringOffset(l.rings) }

func (c *comm) area(rank int) *area { return (*area)(c.areas[rank]) }

func (c *comm) ring(sender, receiver int) *ring {
	return (*ring)(unsafe.Add(c.areas[receiver], c.ringOffset(sender)))
}

func (r *ring) bytes(offset int) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(r), int(unsafe.Sizeof(*r))+offset)
}
