//go:build cgo

package cudalike

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/binding/gpu"
)

func smallest(dialect Dialect) Vendor {
	return Vendor{Name: "xx", Dialect: dialect, Prefix: "xx", Library: dl.Search{Variable: "XX_LIBRARY", Files: []string{"libxx.so.404"}}}
}

func TestAMistakeInATableMakesABrokenBackendThatNamesIt(t *testing.T) {
	for cause, spoil := range map[string]func(*Vendor){
		"no Dialect":                             func(v *Vendor) { v.Dialect = 0 },
		"no Prefix":                              func(v *Vendor) { v.Prefix = "" },
		"no Files":                               func(v *Vendor) { v.Library.Files = nil },
		"both Borrows and System.Companion":      func(v *Vendor) { v.System.Companion = "libyy*" },
		`"fp8" is not a capability`:              func(v *Vendor) { v.Capabilities = []driver.Capability{"fp8"} },
		`no call "get_device"`:                   func(v *Vendor) { v.Calls = map[Call]Function{GetDevice: {}} },
		`no variant of the call "copy"`:          func(v *Vendor) { v.Calls = map[Call]Function{Copy: {Else: &Function{Variant: WithMask}}} },
		`no number "Speed"`:                      func(v *Vendor) { v.Numbers = map[Number]int{"Speed": 1} },
		"without the number NonBlockingStream":   func(v *Vendor) { v.Numbers = map[Number]int{NonBlockingStream: None} },
		"need MajorAttribute":                    func(v *Vendor) { v.Exclusions = []Exclusion{{Capability: driver.CapVMM}} },
		"needs the call GetAccess":               func(v *Vendor) { v.Quirks = map[Quirk]int{LeaksExportedVMM: Always} },
		"shim cannot supply the number NotReady": func(v *Vendor) { v.Shim.Numbers = map[Number]string{NotReady: "late"} },
		`shim cannot supply the call "alloc"`:    func(v *Vendor) { v.Shim.Calls = []Call{Alloc} },
	} {
		v := smallest(DriverAPI)
		spoil(&v)
		_, err := New(v).Devices()
		require.ErrorContains(t, err, cause)
		assert.NotErrorIs(t, err, errs.ErrNotSupported)
	}
	_, err := New(smallest(RuntimeAPI)).Devices()
	require.ErrorIs(t, err, errs.ErrNotSupported)
	assert.ErrorContains(t, err, "libxx.so.404 was not found")
}

func TestAnUnknownNumberTurnsOffItsCapabilityAlone(t *testing.T) {
	v := smallest(RuntimeAPI)
	v.Capabilities, v.Numbers = []driver.Capability{driver.CapIPC, driver.CapManagedMemory}, map[Number]int{IPCFlags: None}
	off := v.constants().Off
	assert.Equal(t, "the driver's number IPCFlags is not known", off[driver.CapIPC])
	assert.Empty(t, off[driver.CapManagedMemory])
	assert.Equal(t, "backend xx does not offer it", off[driver.CapVMM])
}

func TestAnErrorFollowsItsNumber(t *testing.T) {
	v := smallest(RuntimeAPI)
	v.Numbers = map[Number]int{NotReady: 34}
	known := v.errors()
	assert.Equal(t, gpu.Error{Name: "xxErrorNotReady", Class: errs.ErrBusy}, known[34])
	assert.NotContains(t, known, 600)
	assert.Equal(t, None, v.constants().StubLibrary, "its code now means something else")
}

func TestEveryCallAndVariantHasASlot(t *testing.T) {
	for _, calls := range stems {
		for call := range calls {
			assert.Contains(t, gpu.Declarations, "X("+string(call)+",")
		}
	}
	for variant := range variants {
		assert.Contains(t, gpu.Declarations, "X("+string(variant)+",")
	}
}
