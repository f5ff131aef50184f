//go:build !cgo

package cudalike

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/absent"
)

// New returns a backend that says that it needs cgo.
func New(v Vendor) driver.Driver { return absent.New(v.Name, "", v.System) }
