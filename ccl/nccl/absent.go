//go:build !cgo || !cuda

package nccl

import (
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/internal/binding/gpuccl"
)

var library = gpuccl.Absent{Library: name, Serves: cuda.Name}
