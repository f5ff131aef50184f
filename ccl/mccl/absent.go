//go:build !cgo || !maca

package mccl

import (
	"github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/binding/gpuccl"
)

var library = gpuccl.Absent{Library: name, Serves: maca.Name}
