//go:build !amd64 || purego

package kernel

import "unsafe"

const hasAVX2 = false

func reduceAVX2(_, _ []unsafe.Pointer, _ int, _ Type, _ Op, _ int) {
	panic("kernel: built without assembly")
}
