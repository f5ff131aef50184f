//go:build !cgo || !gpu

package hccl

import (
	"github.com/halyard/halyard/device/cann"
	"github.com/halyard/halyard/internal/binding/absentccl"
)

var library = absentccl.New(name, cann.Driver())
