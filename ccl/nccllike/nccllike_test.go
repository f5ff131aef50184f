//go:build cgo

package nccllike_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/nccllike"
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
)

func TestAMistakeInATableMakesABrokenLibraryThatNamesIt(t *testing.T) {
	missing := dl.Search{Variable: "XX_LIBRARY", Files: []string{"libxx.so.404"}}
	devices := cudalike.New(cudalike.Vendor{Name: "xx", Dialect: cudalike.DriverAPI, Prefix: "xx", Library: missing})
	sound := nccllike.Vendor{Name: "xccl", Devices: devices, Prefix: "xccl", Library: missing}
	for cause, spoil := range map[string]func(*nccllike.Vendor){
		"not what cudalike.New returned": func(v *nccllike.Vendor) { v.Devices = host.Driver() },
		"Devices are not":                func(v *nccllike.Vendor) { v.Devices = nil },
		"needs a Prefix":                 func(v *nccllike.Vendor) { v.Prefix = "" },
		"need MajorAttribute":            func(v *nccllike.Vendor) { v.Exclusions = []cudalike.Exclusion{{Capability: driver.CapFP8}} },
		"without uint8":                  func(v *nccllike.Vendor) { v.Types = map[driver.DataType]int{driver.Uint8: cudalike.None} },
		`no feature "vmm"`:               func(v *nccllike.Vendor) { v.Features = map[nccllike.Feature]int{"vmm": 0} },
	} {
		v := sound
		spoil(&v)
		library := nccllike.New(v)
		assert.NotPanics(t, func() { library.Backend() })
		_, err := library.Probe()
		require.ErrorContains(t, err, cause)
		assert.NotErrorIs(t, err, errs.ErrNotSupported)
	}
	_, err := nccllike.New(sound).Probe()
	require.ErrorIs(t, err, errs.ErrNotSupported)
}
