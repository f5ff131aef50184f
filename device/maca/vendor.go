//go:build cgo && maca

package maca

import (
	"github.com/halyard/halyard/internal/gpu"
	"github.com/halyard/halyard/internal/macasdk"
)

// How the driver's version maps to releases of the SDK is not known, so none is refused.
var backend = gpu.New(gpu.Vendor{
	Name: Name, Library: macasdk.Runtime, Symbols: symbols, Errors: codes, Constants: constants,
	VisibleDevices: "MACA_VISIBLE_DEVICES",
})
