//go:build !cgo || !cuda

package cuda

import "github.com/halyard/halyard/internal/gpu"

const backend = gpu.Absent(Name)
