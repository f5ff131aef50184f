//go:build cgo

package gpuccl

import (
	_ "embed"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/dl"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// Declarations is the binding's C types and slots. They follow those of package gpu.
//
//go:embed api.h
var Declarations string

// Vendor is all that differs between two collective libraries.
type Vendor struct {
	Name    string
	Devices devicedriver.Driver
	Library dl.Search
	// Symbol, if set, is one that no other vendor's library of that name exports.
	Symbol string
	// Requirements lists what the library has. A feature that is not listed is off.
	Requirements map[Feature]Requirement
	// Results names the result codes, in order.
	Results []string
	Numbers
	Exclusions []gpu.Exclusion
	// Constants is called once, after the library has been loaded.
	Constants func() Constants
	ABI       func() devicedriver.ABI
	// Mistake, if set, is why the table cannot be used.
	Mistake error
}

// Numbers gives the library's number for each type and operator, or a negative one if it has none.
type Numbers struct {
	Types [driver.Float8E5M2 + 1]int
	Ops   [driver.Avg + 1]int
}

// Requirement is what a library needs for a feature: a version, and a symbol for each slot.
type Requirement struct {
	Since   int                 // a version code, as the library reports it
	Symbols map[string][]string // the first that the library has counts
}

func (r Requirement) symbolsIn(file *dl.Library) map[string]string {
	symbols := map[string]string{}
	for slot, names := range r.Symbols {
		symbols[slot] = names[max(0, slices.IndexFunc(names, func(name string) bool { return file.Symbol(name) != 0 }))]
	}
	return symbols
}

// Constants is what a vendor knows only at run time.
type Constants struct {
	// Off gives the reason for each feature that must not be used though its requirement is met.
	Off map[Feature]string
	// NeverBlocks says that a setting makes every communicator a non-blocking one.
	NeverBlocks bool
	// SymmetricWindow is the flag for a window that all ranks use at the same offsets.
	SymmetricWindow int
}
