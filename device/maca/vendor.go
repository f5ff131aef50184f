//go:build cgo && maca

package maca

import (
	"github.com/halyard/halyard/internal/binding/gpu"
	"github.com/halyard/halyard/internal/binding/shim"
)

// How the driver's version maps to releases of the SDK is not known, so none is refused.
var backend = gpu.New(gpu.Vendor{
	Name: Name, Library: shim.Runtime, Symbols: symbols, Errors: codes, Constants: constants,
	VisibleDevices: "MACA_VISIBLE_DEVICES",
})
