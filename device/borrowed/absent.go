//go:build !cgo || !gpu

package borrowed

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/absent"
)

func withCUDA(name, _ string, _ []string, system driver.System) driver.Driver {
	return absent.New(name, "gpu", system)
}

var withHIP = withCUDA
