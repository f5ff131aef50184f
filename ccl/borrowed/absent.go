//go:build !cgo || !gpu

package borrowed

import (
	"github.com/halyard/halyard/ccl/driver"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/absentccl"
)

func library(name string, devices devicedriver.Driver, _, _, _ string) driver.Driver {
	return absentccl.New(name, devices)
}
