package simd

import "math/rand/v2"

// edgeValues returns the bit patterns at which arithmetic changes its behaviour.
func (e element) edgeValues() []uint64 {
	positive := []uint64{0, 1, 2, e.signBit() - 1, e.signBit() - 2}
	if e.infinity != 0 {
		smallestNormal := e.infinity & -e.infinity
		positive = append(positive,
			smallestNormal-1, smallestNormal, e.encode(0.5), e.encode(1), e.encode(1)+1,
			e.infinity-1, e.infinity,
			e.infinity+1, e.nan-1, // Signalling NaNs.
			e.nan, e.nan+1,
		)
	}
	var values []uint64
	for _, bits := range positive {
		values = append(values, bits, bits|e.signBit())
	}
	return values
}

// edgePairs returns two sources that between them hold every pair of edge values.
func (e element) edgePairs() [][]byte {
	values := e.edgeValues()
	pairs := len(values) * len(values)
	left, right := make([]byte, pairs*e.bytes), make([]byte, pairs*e.bytes)
	for i := range pairs {
		e.put(left, i, values[i/len(values)])
		e.put(right, i, values[i%len(values)])
	}
	return [][]byte{left, right}
}

// randomSources draws mostly tame values, which keep a long fold from collapsing
// to NaN, infinity or zero. About one column in wildEvery also has a wild one.
func (e element) randomSources(seed uint64, sources, count, wildEvery int) [][]byte {
	random, edges := rand.New(rand.NewPCG(seed, 0)), e.edgeValues()
	srcs := make([][]byte, sources)
	for s := range srcs {
		srcs[s] = make([]byte, count*e.bytes)
		for i := range count {
			bits := random.Uint64()
			switch wild := random.IntN(wildEvery*sources) == 0; {
			case wild && random.IntN(2) == 0:
				bits = edges[random.IntN(len(edges))]
			case wild:
			case e.infinity == 0:
				bits |= 1
			default:
				bits = e.encode(0.75+random.Float64()/2) | bits&e.signBit()
			}
			e.put(srcs[s], i, bits)
		}
	}
	return srcs
}
