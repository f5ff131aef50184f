package simd

import "unsafe"

// weightedWords is the length of the buffers that [WeightedSum] works in, which stay in the first-level cache.
const weightedWords = 512

// WeightedSum is [Reduce] by [Sum] of floats, with each source multiplied by its factor first.
// Factors and products are float32, or float64 for that type, so 16-bit floats are rounded once.
func WeightedSum(dsts, srcs []unsafe.Pointer, factors []float64, count int, t Type) {
	wide := Float32
	if t == Float64 {
		wide = Float64
	}
	var sumWords, termWords, factorWords [weightedWords]uint64
	sum, term, factor := unsafe.Pointer(&sumWords), unsafe.Pointer(&termWords), unsafe.Pointer(&factorWords)
	for at, step := 0, weightedWords*8/wide.Size(); at < count; at += step {
		n, offset := min(step, count-at), at*t.Size()
		for i, src := range srcs {
			input, product := unsafe.Add(src, offset), term
			if i == 0 {
				product = sum
			}
			if t != wide {
				ReduceToFloat32(product, []unsafe.Pointer{input}, n, t, Sum)
				input = product
			}
			if wide == Float64 {
				repeat(view[float64](factor, 0, n), factors[i])
			} else {
				repeat(view[float32](factor, 0, n), float32(factors[i]))
			}
			Reduce([]unsafe.Pointer{product}, []unsafe.Pointer{input, factor}, n, wide, Prod, 0)
			if i > 0 {
				Reduce([]unsafe.Pointer{sum}, []unsafe.Pointer{sum, term}, n, wide, Sum, 0)
			}
		}
		result := sum
		if t != wide {
			FromFloat32(term, sum, n, t, 1)
			result = term
		}
		for _, dst := range dsts {
			copyBlock(unsafe.Add(dst, offset), result, n*t.Size())
		}
	}
}

func repeat[T float](values []T, value T) {
	values[0] = value
	for done := 1; done < len(values); done *= 2 {
		copy(values[done:], values[:done])
	}
}
