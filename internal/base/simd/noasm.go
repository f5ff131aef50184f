//go:build !(amd64 || arm64) || purego

package simd

import "unsafe"

const (
	vectorName               = ""
	hasVectors, hasStreaming = false, false
)

func reduceVectors(_, _ []unsafe.Pointer, _ int, _ Type, _ Op, _ int) {
	panic("kernel: built without assembly")
}
