//go:build !cgo || !maca

package maca

import "github.com/halyard/halyard/internal/binding/gpu"

const backend = gpu.Absent(Name)
