package zeta_test

import (
	"testing"

	"example.com/zeta"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/conformance/conformancetest"
	"github.com/halyard/halyard/device"
)

func TestConformance(t *testing.T) {
	conformancetest.Run(t, zeta.Driver(), conformancetest.Options{
		Require: []device.Capability{device.CapVMM, device.CapStreamValues, conformance.CapCollectives, ccl.CapSafeAbort},
	})
}
