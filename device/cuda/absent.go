//go:build !cgo || !cuda

package cuda

import "github.com/halyard/halyard/internal/binding/gpu"

const backend = gpu.Absent(Name)
