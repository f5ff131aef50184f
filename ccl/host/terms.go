package host

import "github.com/halyard/halyard/ccl/driver"

// terms is what a rank says in a round, or what all ranks say together. It is packed into whole
// words, which stay in registers.
type terms struct {
	signature
	flags flags
}

// signature is what must be equal on all ranks.
type signature struct {
	what  uint64 // from the low byte up: kind, type, operator, and the root
	count int
}

func signatureOf(call *driver.Call) signature {
	asked := call.Asked()
	return signature{uint64(asked.Kind) | uint64(asked.Type)<<8 | uint64(asked.Op)<<16 | uint64(call.Peer)<<24, call.Count}
}

// flags hold for all ranks if one sets them.
type flags uint64

const (
	// These close a route. The staged one is always open.
	noInline flags = 1 << iota
	noDirect
	noAttach

	differs
	contended // the rank had to share its core in the call before
	hasFactor
	onStage // the round carries data on a stage
	unread  // the kernel has refused the rank a peer's memory

	// The bits from wayShift up are rank 0's choice for the call.
	wayShift = iota
)

func (f flags) way() way { return way(f >> wayShift) }

func (t terms) and(other terms) terms {
	if t.signature != other.signature {
		t.flags |= differs
	}
	t.flags |= other.flags
	return t
}
