// Package absent stands in for a backend that a program was built without. It needs no cgo,
// so such a program stays pure Go.
package absent

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// Backend is a backend that only says how to get it.
type Backend struct {
	name, tag string
	system    driver.System
}

// New returns the stand-in for a backend that needs cgo and the build tag, if that is not "".
func New(name, tag string, system driver.System) driver.Driver { return &Backend{name, tag, system} }

// Name implements [driver.Driver].
func (b *Backend) Name() string { return b.name }

// System implements [driver.Describer].
func (b *Backend) System() driver.System { return b.system }

// Devices says how to get the backend.
func (b *Backend) Devices() ([]driver.Info, error) {
	needs := "cgo"
	if b.tag != "" {
		needs += " and -tags " + b.tag
	}
	return nil, errs.New(errs.ErrNotSupported, "this program was built without it; build with %s", needs)
}

// Open fails as Devices does.
func (b *Backend) Open(int) (driver.Device, error) {
	_, err := b.Devices()
	return nil, err
}
