package p2p

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/halyard/halyard/device"
)

// regionIndex finds the regions that contain a span, in a time that does not grow with
// their number unless they overlap. Its lock is a leaf.
type regionIndex struct {
	mu     sync.RWMutex
	cells  map[cell][]*Region
	levels [bits.UintSize]int // how many regions each has
}

// cell is an aligned range of 2^level addresses. A region is listed at the least level whose
// cells are longer than it, and so in at most two.
type cell struct {
	device *device.Device // nil for the CPU's addresses
	level  int
	number uintptr
}

func addressOf(span device.Span) (on *device.Device, address uintptr) {
	if at := span.UnsafePointer(); at != nil {
		return nil, uintptr(at)
	}
	return span.Device(), span.UnsafeAddress()
}

func levelOf(span device.Span) int { return bits.Len(uint(span.Len())) }

func cellsOf(span device.Span) (cells []cell) {
	on, address := addressOf(span)
	level := levelOf(span)
	for number := address >> level; span.Len() > 0 && number <= (address+uintptr(span.Len()-1))>>level; number++ {
		cells = append(cells, cell{on, level, number})
	}
	return cells
}

func (x *regionIndex) add(r *Region) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.cells == nil {
		x.cells = map[cell][]*Region{}
	}
	x.levels[levelOf(r.span)]++
	for _, c := range cellsOf(r.span) {
		x.cells[c] = append(x.cells[c], r)
	}
}

func (x *regionIndex) remove(r *Region) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.levels[levelOf(r.span)]--
	for _, c := range cellsOf(r.span) {
		x.cells[c] = slices.DeleteFunc(x.cells[c], func(other *Region) bool { return other == r })
		if len(x.cells[c]) == 0 {
			delete(x.cells, c)
		}
	}
}

// find returns a region that contains the span, gives at least that access, and is not being
// drained, with the span's offset in it. It returns nil if there is none.
func (x *regionIndex) find(span device.Span, least Access) (found *Region, offset int) {
	on, address := addressOf(span)
	x.mu.RLock()
	defer x.mu.RUnlock()
	for level := levelOf(span); level < len(x.levels); level++ {
		if x.levels[level] == 0 {
			continue
		}
		for _, r := range x.cells[cell{on, level, address >> level}] {
			_, start := addressOf(r.span)
			offset = int(address - start)
			if offset >= 0 && offset <= r.span.Len()-span.Len() && r.access >= least && r.local.Err() == nil {
				return r, offset
			}
		}
	}
	return nil, 0
}
