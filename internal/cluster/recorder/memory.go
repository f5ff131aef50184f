package recorder

import (
	"context"
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/job"
)

// memory is what the ranks of a communicator on one machine share: a log each, and then the
// slots in which they match their calls.
type memory struct {
	mapped  []byte
	local   []int // the ranks on this machine
	indexes []int // of each rank in local, or -1
	stride  int
	// depth is the number of slots for each sequence. It is 0 if the library matches calls itself.
	depth int
}

const (
	// A rank can queue depth calls before another has made the first. That is more than
	// a GPU's queue holds, for as many ranks as a machine has GPUs.
	maxDepth, minDepth = 4096, 256
	// pairSlots bounds the slots of all pairs of ranks together, down to minDepth for each.
	pairSlots = 1 << 18
)

// share is collective. A failure may be this rank's alone.
func share(ctx context.Context, group *job.Group, matches bool) (*memory, error) {
	m := &memory{indexes: make([]int, group.Size()), stride: sys.RoundUp(logSize(group.Size()), os.Getpagesize())}
	for rank := range m.indexes {
		m.indexes[rank] = -1
		if group.Machine(rank) == group.Machine(group.Rank()) {
			m.indexes[rank], m.local = len(m.local), append(m.local, rank)
		}
	}
	if matches {
		m.depth = min(max(pairSlots/len(m.local)/len(m.local), minDepth), maxDepth)
	}
	switch group.Machines() {
	case group.Size():
		var err error
		m.mapped, err = unix.Mmap(-1, 0, m.size(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		return m, sys.Error("mmap", err)
	case 1:
		return m, m.shareAmong(ctx, group)
	}
	machine, err := group.Split(ctx, group.Machine(group.Rank()), 0)
	if err != nil {
		return m, err
	}
	err = m.shareAmong(ctx, machine)
	if blame, ok := errors.AsType[*errs.RankError](err); ok {
		err = &errs.RankError{Rank: m.local[blame.Rank], Err: blame.Err}
	}
	return m, errors.Join(err, machine.Close())
}

func (m *memory) shareAmong(ctx context.Context, machine *job.Group) (err error) {
	var mine job.Parcel
	if machine.Rank() == 0 {
		mine.File, err = sys.NewSparseMemory(m.size())
		defer sys.CloseFiles(mine.File)
	}
	parcels, err := machine.Exchange(ctx, "ccl: logs", mine, err)
	if err != nil {
		return err
	}
	defer sys.CloseFiles(parcels[0].File)
	m.mapped, err = sys.MapMemory(parcels[0].File, m.size())
	return err
}

// rings is the number of rings of slots: one for collectives, and two for each ordered pair of ranks.
func (m *memory) rings() int { return 1 + 2*len(m.local)*len(m.local) }

func (m *memory) size() int {
	return len(m.local)*m.stride + m.rings()*m.depth*int(unsafe.Sizeof(slot{}))
}

// log returns nil for a rank of another machine.
func (m *memory) log(rank int) *log {
	if m.indexes[rank] < 0 {
		return nil
	}
	return (*log)(unsafe.Pointer(&m.mapped[m.indexes[rank]*m.stride]))
}

// slot returns the slot of the call at that index, from 0, of a ring's sequence.
func (m *memory) slot(ring int, index uint64) *slot {
	offset := (ring*m.depth + int(index%uint64(m.depth))) * int(unsafe.Sizeof(slot{}))
	return (*slot)(unsafe.Pointer(&m.mapped[len(m.local)*m.stride+offset]))
}

// pairRing returns the ring of the messages from one local rank to another, or of their parts in AllToAllV.
func (m *memory) pairRing(sender, receiver int, parts bool) int {
	ring := 1 + 2*(m.indexes[sender]*len(m.local)+m.indexes[receiver])
	if parts {
		ring++
	}
	return ring
}

func (m *memory) isLocal(rank int) bool { return m.indexes[rank] >= 0 }

func (m *memory) close() error {
	if m.mapped == nil {
		return nil
	}
	return sys.Error("munmap", unix.Munmap(m.mapped))
}
