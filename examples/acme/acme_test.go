package acme_test

import (
	"testing"

	"example.com/acme"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/conformance/conformancetest"
	"github.com/halyard/halyard/device"
)

func TestConformance(t *testing.T) {
	conformancetest.Run(t, acme.Driver(), conformancetest.Options{
		Require: []device.Capability{conformance.CapCollectives, ccl.CapSafeAbort},
	})
}
