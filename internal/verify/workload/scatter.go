package workload

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/halyard/halyard/device"
)

// Scatter is equal pieces that move from one pool to another, shuffled at both ends.
// A gap of a piece's size lies between any two, so that none can be merged.
type Scatter struct {
	// Size is that of one piece, in bytes.
	Size int
	// from and to are each piece's place in its pool, and origin is from by to.
	from, to, origin []int
}

// NewScatter returns the same layout in every process.
func NewScatter(pieces, size int) *Scatter {
	shuffle := rand.New(rand.NewPCG(uint64(pieces), 0))
	s := &Scatter{Size: size, from: shuffle.Perm(pieces), to: shuffle.Perm(pieces), origin: make([]int, pieces)}
	for piece, place := range s.to {
		s.origin[place] = s.from[piece]
	}
	return s
}

// PoolPlaces returns how many pieces and gaps a pool has.
func PoolPlaces(pieces int) int { return 2*pieces - 1 }

// Pieces returns their number.
func (s *Scatter) Pieces() int { return len(s.from) }

// PoolBytes returns the size of either pool.
func (s *Scatter) PoolBytes() int { return PoolPlaces(s.Pieces()) * s.Size }

// Offsets says where a piece lies in the source and in the destination.
func (s *Scatter) Offsets(piece int) (from, to int) {
	return 2 * s.from[piece] * s.Size, 2 * s.to[piece] * s.Size
}

// LoadSource fills the start of the pool with bytes that depend on seed and position.
func (v *Verifier) LoadSource(s *Scatter, pool device.Span, seed uint64) error {
	return v.eachPoolTile(s, pool, func(span device.Span, tile []byte, offset int) error {
		noiseAt(tile, seed, offset, 0)
		return v.device.Copy(span, device.SpanOf(tile))
	})
}

// LoadDestination puts the complement of each piece where it is to land.
func (v *Verifier) LoadDestination(s *Scatter, pool device.Span, seed uint64) error {
	return v.eachPoolTile(s, pool, func(span device.Span, tile []byte, offset int) error {
		s.destination(tile, seed, offset, ^uint64(0))
		return v.device.Copy(span, device.SpanOf(tile))
	})
}

// CountUndelivered returns the bytes of the destination that are not as the pieces
// should have left them, those in the gaps included.
func (v *Verifier) CountUndelivered(s *Scatter, pool device.Span, seed uint64) (wrong int, err error) {
	err = v.eachPoolTile(s, pool, func(span device.Span, tile []byte, offset int) error {
		s.destination(tile, seed, offset, 0)
		different, err := v.compareTile(span, tile, 1, 0)
		wrong += different
		return err
	})
	return wrong, err
}

func (v *Verifier) eachPoolTile(s *Scatter, pool device.Span, visit func(span device.Span, tile []byte, offset int) error) error {
	for offset := 0; offset < s.PoolBytes(); offset += tileBytes {
		tile := v.wanted[:min(tileBytes, s.PoolBytes()-offset)]
		if err := visit(pool.Slice(offset, len(tile)), tile, offset); err != nil {
			return err
		}
	}
	return nil
}

// destination writes what that pool holds from offset on, with flip applied to the pieces.
func (s *Scatter) destination(tile []byte, seed uint64, offset int, flip uint64) {
	for len(tile) > 0 {
		place, within := offset/s.Size, offset%s.Size
		part := tile[:min(len(tile), s.Size-within)]
		if place%2 == 0 {
			noiseAt(part, seed, 2*s.origin[place/2]*s.Size+within, flip)
		} else {
			noiseAt(part, ^seed, offset, 0)
		}
		tile, offset = tile[len(part):], offset+len(part)
	}
}

// noiseAt writes a stretch of the seed's endless stream of bytes.
func noiseAt(out []byte, seed uint64, offset int, flip uint64) {
	var source rand.PCG
	var word [8]byte
	for index, skip := offset/8, offset%8; len(out) > 0; index, skip = index+1, 0 {
		source.Seed(seed, uint64(index))
		binary.LittleEndian.PutUint64(word[:], source.Uint64()^flip)
		out = out[copy(out, word[skip:]):]
	}
}
