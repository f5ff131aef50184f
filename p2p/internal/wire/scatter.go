package wire

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
)

// MaxScattered is the most ranges behind one key.
const MaxScattered = 1 << 17

// Scatter maps a key's offsets, which count through ranges back to back, to offsets in the
// memory around those. A nil Scatter is one range, which maps each offset to itself.
type Scatter struct {
	ends   []int // of the ranges, in the key's offsets
	places []int // where they begin in the memory
	extent int
}

// NewScatter returns a Scatter with room for that many ranges.
func NewScatter(count int) *Scatter {
	return &Scatter{ends: make([]int, 0, count), places: make([]int, 0, count)}
}

// Add appends a range, and merges it with the one before if it continues that.
func (s *Scatter) Add(place, length int) {
	end := s.Len() + length
	switch last := len(s.ends) - 1; {
	case length == 0:
		return
	case last >= 0 && s.places[last]+s.length(last) == place:
		s.ends[last] = end
	default:
		s.ends, s.places = append(s.ends, end), append(s.places, place)
	}
	s.extent = max(s.extent, place+length)
}

func (s *Scatter) start(i int) int {
	if i == 0 {
		return 0
	}
	return s.ends[i-1]
}

func (s *Scatter) length(i int) int { return s.ends[i] - s.start(i) }

// Count returns the number of ranges after merging.
func (s *Scatter) Count() int { return len(s.ends) }

// Len returns the bytes in all ranges.
func (s *Scatter) Len() int { return s.start(len(s.ends)) }

// Extent returns where the furthest range ends in the memory.
func (s *Scatter) Extent() int { return s.extent }

// Locate returns where an offset lies in the memory, and how many bytes its range has from
// there on. An offset beyond the last range lies at the extent.
func (s *Scatter) Locate(offset int) (place, room int) {
	if s == nil {
		return offset, math.MaxInt
	}
	i, _ := slices.BinarySearch(s.ends, offset+1)
	if i == len(s.ends) {
		return s.extent, math.MaxInt
	}
	return s.places[i] + offset - s.start(i), s.ends[i] - offset
}

// Append encodes the ranges. It counts in the largest power of two that divides them all,
// so that a page takes about three bytes.
func (s *Scatter) Append(b []byte) []byte {
	all := MaxSize
	for i := range s.ends {
		all |= s.ends[i] | s.places[i]
	}
	shift := bits.TrailingZeros(uint(all))
	b = binary.AppendUvarint(append(slices.Grow(b, 4*len(s.ends)), byte(shift)), uint64(len(s.ends)))
	for i := range s.ends {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(s.places[i]>>shift)), uint64(s.length(i)>>shift))
	}
	return b
}

// ParseScatter undoes Append.
func ParseScatter(b []byte) (*Scatter, error) {
	if len(b) == 0 {
		return nil, Malformed("a scattered key has no ranges")
	}
	shift, rest := b[0], b[1:]
	next := func(shift byte) (int, bool) {
		value, n := binary.Uvarint(rest)
		rest = rest[max(n, 0):]
		return int(value << shift), n > 0 && value <= uint64(MaxSize)>>shift
	}
	count, ok := next(0)
	if !ok || count == 0 || count > min(MaxScattered, len(rest)/2) {
		return nil, Malformed("a scattered key cannot have %d ranges in %d bytes; the limit is %d", count, len(rest), MaxScattered)
	}
	s := NewScatter(count)
	for i := range count {
		place, hasPlace := next(shift)
		length, hasLength := next(shift)
		if !hasPlace || !hasLength || length == 0 || length > MaxSize-s.Len() {
			return nil, Malformed("range %d of a scattered key is cut short, empty or beyond any memory", i)
		}
		s.Add(place, length)
	}
	if len(rest) > 0 {
		return nil, Malformed("%d bytes follow the ranges of a scattered key", len(rest))
	}
	return s, nil
}
