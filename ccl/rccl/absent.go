//go:build !cgo || !gpu

package rccl

import (
	"github.com/halyard/halyard/device/hip"
	"github.com/halyard/halyard/internal/binding/absentccl"
)

var library = absentccl.New(name, hip.Driver())
