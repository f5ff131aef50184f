package conformancetest_test

import (
	"testing"

	"github.com/halyard/halyard/conformance/conformancetest"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
)

func Example() {
	_ = func(t *testing.T) { // a test of the backend's package
		conformancetest.Run(t, host.Driver(), conformancetest.Options{Require: []device.Capability{device.CapVMM}})
	}
}
