// Package gpu is the one binding under the CUDA and MACA backends. The two drivers
// offer the same calls under other names, so a backend is only a [Vendor]: library
// names, symbols, constants and an error table.
//
// Each call binds the device, calls the driver and restores the thread's context in
// one cgo crossing. Without cgo and a backend's tag, only [Absent] is built.
package gpu

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// Absent is a backend, by name, that this binary was built without.
type Absent string

// Name implements [driver.Driver].
func (a Absent) Name() string { return string(a) }

// Devices says how to get the backend.
func (a Absent) Devices() ([]driver.Info, error) {
	return nil, errs.New(errs.ErrNotSupported, "this program was built without it; build with cgo and -tags %s", string(a))
}

// Open fails as Devices does.
func (a Absent) Open(int) (driver.Device, error) {
	_, err := a.Devices()
	return nil, err
}
