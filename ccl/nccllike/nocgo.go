//go:build !cgo

package nccllike

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/binding/absentccl"
)

// New returns a library that says that it needs cgo.
func New(v Vendor) driver.Driver { return absentccl.New(v.Name, v.Devices) }
