//go:build !cgo || !(gpu || cuda)

package nccl

import (
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/internal/binding/absentccl"
)

var library = absentccl.New(name, cuda.Driver())
