//go:build cgo

package cudalike

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/halyard/halyard/device/driver"
)

// check finds the mistakes that the compiler lets through.
func (v Vendor) check() error {
	var faults []error
	unless := func(holds bool, format string, args ...any) {
		if !holds {
			faults = append(faults, fmt.Errorf(format, args...))
		}
	}
	unless(v.Dialect == DriverAPI || v.Dialect == RuntimeAPI, "it has no Dialect")
	unless(v.Prefix != "", "it has no Prefix")
	unless(len(v.Library.Files) > 0, "its Library has no Files")
	unless(v.Library.Variable != "", "its Library has no Variable")
	unless((v.System.Companion == "") == (len(v.Borrows.Files) == 0), "it needs both Borrows and System.Companion, or neither")
	for _, c := range v.Capabilities {
		unless(c == driver.CapBatchCopy || c != required && c != optional && stems[c] != nil, "%q is not a capability of devices", c)
	}
	for _, call := range slices.Sorted(maps.Keys(v.Calls)) {
		serves, known := find(stems, call)
		unless(known && stems[serves][call].in(v.Dialect) != "", "its dialect has no call %q", call)
		for f := new(v.Calls[call]); f != nil; f = f.Else {
			unless(f.Variant == "" || variants[f.Variant] == call, "%q is no variant of the call %q", f.Variant, call)
		}
	}
	defaults := v.defaults()
	for _, number := range slices.Sorted(maps.Keys(v.Numbers)) {
		_, known := defaults[number]
		serves, isConstant := find(constants, number)
		unless(known, "there is no number %q", number)
		vital := isConstant && serves == required || number == NotReady || number == NotSupported
		unless(v.Numbers[number] != None || !vital, "no backend works without the number %s", number)
	}
	unless(len(v.Exclusions) == 0 || v.number(MajorAttribute) != None && v.number(MinorAttribute) != None, "its Exclusions need MajorAttribute and MinorAttribute")
	for _, number := range slices.Sorted(maps.Keys(v.Shim.Numbers)) {
		unless(needing(number) != required, "a shim cannot supply the number %s, which belongs to no capability", number)
	}
	for _, call := range v.Shim.Calls {
		serves, _ := find(stems, call)
		unless(serves != required, "a shim cannot supply the call %q, which belongs to no capability", call)
	}
	_, tellsShareable := v.Calls[GetAccess]
	unless(v.Quirks[LeaksExportedVMM] == 0 || tellsShareable, "the quirk LeaksExportedVMM needs the call GetAccess")
	return errors.Join(faults...)
}

// find returns the capability that lists the key.
func find[Key comparable, Value any](table map[driver.Capability]map[Key]Value, key Key) (driver.Capability, bool) {
	for c, entries := range table {
		if _, has := entries[key]; has {
			return c, true
		}
	}
	return "", false
}

// needing returns the capability that cannot do without the number.
func needing(number Number) driver.Capability {
	serves, _ := find(constants, number)
	return cmp.Or(serves, attributes[number].gates)
}
