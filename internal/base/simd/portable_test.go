package simd

import (
	"testing"
	"unsafe"
)

func portable(dsts, srcs []unsafe.Pointer, count int, t Type, op Op, _ int) {
	reducePortable(dsts, srcs, 0, count, t, op)
}

func TestPortableMatchesModel(t *testing.T) {
	checkAgainst(t, portable, model)
}
