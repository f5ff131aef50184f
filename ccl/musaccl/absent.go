//go:build !cgo || !gpu

package musaccl

import (
	"github.com/halyard/halyard/device/musa"
	"github.com/halyard/halyard/internal/binding/absentccl"
)

var library = absentccl.New(name, musa.Driver())
