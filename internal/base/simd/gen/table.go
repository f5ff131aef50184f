package main

import "slices"

// A kernel is one assembly function: an operator on one kind of element.
type kernel struct {
	Op string
	// Types lists every type served. Wrapping sums and products have the same
	// bits whether or not they are signed.
	Types []string

	layout layout
	fold   fold
	// floats describes the accumulators' lanes, and is nil for integers.
	floats *floatLanes
}

// Name is the name of the assembly function.
func (k kernel) Name() string { return "avx2" + k.Op + k.Types[0] }

// Integer averages have no kernel, because AVX2 has no integer division.
var kernels = slices.Concat(
	[]kernel{
		integerKernel("Sum", 1, single((*emitter).VPADDB), "Int8", "Uint8"),
		integerKernel("Prod", 1, multiply8, "Int8", "Uint8"),
		integerKernel("Max", 1, single((*emitter).VPMAXSB), "Int8"),
		integerKernel("Max", 1, single((*emitter).VPMAXUB), "Uint8"),
		integerKernel("Min", 1, single((*emitter).VPMINSB), "Int8"),
		integerKernel("Min", 1, single((*emitter).VPMINUB), "Uint8"),

		integerKernel("Sum", 2, single((*emitter).VPADDW), "Int16"),
		integerKernel("Prod", 2, single((*emitter).VPMULLW), "Int16"),
		integerKernel("Max", 2, single((*emitter).VPMAXSW), "Int16"),
		integerKernel("Min", 2, single((*emitter).VPMINSW), "Int16"),

		integerKernel("Sum", 4, single((*emitter).VPADDD), "Int32", "Uint32"),
		integerKernel("Prod", 4, single((*emitter).VPMULLD), "Int32", "Uint32"),
		integerKernel("Max", 4, single((*emitter).VPMAXSD), "Int32"),
		integerKernel("Max", 4, single((*emitter).VPMAXUD), "Uint32"),
		integerKernel("Min", 4, single((*emitter).VPMINSD), "Int32"),
		integerKernel("Min", 4, single((*emitter).VPMINUD), "Uint32"),

		integerKernel("Sum", 8, single((*emitter).VPADDQ), "Int64", "Uint64"),
		integerKernel("Prod", 8, multiply64, "Int64", "Uint64"),
		integerKernel("Max", 8, max64(greaterInt64), "Int64"),
		integerKernel("Max", 8, max64(greaterUint64), "Uint64"),
		integerKernel("Min", 8, min64(greaterInt64), "Int64"),
		integerKernel("Min", 8, min64(greaterUint64), "Uint64"),

		// Reduce takes every width as bytes for these.
		integerKernel("BitAnd", 1, bitwise((*emitter).VPAND), "Uint8"),
		integerKernel("BitOr", 1, bitwise((*emitter).VPOR), "Uint8"),
		integerKernel("BitXor", 1, bitwise((*emitter).VPXOR), "Uint8"),
	},
	floatKernels("Float16", float16Layout, float32Lanes),
	floatKernels("BFloat16", bfloat16Layout, float32Lanes),
	floatKernels("Float32", plainLayout(4), float32Lanes),
	floatKernels("Float64", plainLayout(8), float64Lanes),
)

func integerKernel(op string, elementBytes int, f fold, types ...string) kernel {
	return kernel{Op: op, Types: types, layout: plainLayout(elementBytes), fold: f}
}

func floatKernels(typ string, l layout, lanes *floatLanes) []kernel {
	types := []string{typ}
	return []kernel{
		{"Sum", types, l, single(lanes.add), lanes},
		{"Prod", types, l, single(lanes.multiply), lanes},
		{"Max", types, l, lanes.foldMax, lanes},
		{"Min", types, l, lanes.foldMin, lanes},
		{"Avg", types, l, single(lanes.add), lanes},
	}
}
