//go:build !cgo || !maca

package maca

import "github.com/halyard/halyard/internal/gpu"

const backend = gpu.Absent(Name)
