//go:build cgo

package cudalike

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
	"github.com/halyard/halyard/internal/binding/shim"
)

// New returns the table's backend, for [driver.Register]. Its library is loaded on first use.
// If the table has a mistake, the backend is a broken one that names it.
func New(v Vendor) driver.Driver {
	resolved := gpu.Vendor{
		Name: v.Name, System: v.System, Library: v.Library, Borrows: v.Borrows, Since: v.Since, KernelFormat: v.KernelFormat,
		Version: gpu.Version{Major: cmp.Or(v.Version.Major, 1000), Minor: cmp.Or(v.Version.Minor, 10), Oldest: v.Version.Oldest},
		Calls:   v.calls(), Errors: v.errors(), QuirksOf: v.quirksOf, Shim: v.shim(), Constants: v.constants, ABI: v.abi,
	}
	for _, e := range v.Exclusions {
		resolved.Exclusions = append(resolved.Exclusions, gpu.Exclusion(e))
	}
	resolved.HasArchitectures = v.number(MajorAttribute) != None && v.number(MinorAttribute) != None
	if err := v.check(); err != nil {
		resolved.Mistake = fmt.Errorf("the table of backend %s is wrong: %w", v.Name, err)
	}
	return gpu.New(resolved)
}

func (v Vendor) has(c driver.Capability) bool {
	return c == required || c == optional || slices.Contains(v.Capabilities, c)
}

// calls returns those that the backend makes, in a fixed order.
func (v Vendor) calls() (calls []gpu.Call) {
	for _, c := range slices.Sorted(maps.Keys(stems)) {
		for _, call := range slices.Sorted(maps.Keys(stems[c])) {
			stem := stems[c][call].in(v.Dialect)
			function, listed := v.Calls[call]
			if !v.has(c) || stem == "" || c == optional && !listed {
				continue
			}
			if !listed && v.Dialect == RuntimeAPI {
				function.Variant = runtimeVariants[call]
			}
			var symbols []gpu.Symbol
			for f := &function; f != nil; f = f.Else {
				symbols = append(symbols, gpu.Symbol{Slot: cmp.Or(string(f.Variant), string(call)), Name: cmp.Or(f.Name, v.Prefix+stem)})
			}
			calls = append(calls, gpu.Call{Serves: c, Symbols: symbols})
		}
	}
	return calls
}

func (v Vendor) defaults() map[Number]int {
	values := map[Number]int{}
	for _, numbers := range constants {
		for number, constant := range numbers {
			values[number] = constant.value
		}
	}
	for number := range attributes {
		values[number] = None
	}
	taken := map[int]bool{} // by the codes that the table moves
	for _, c := range codes {
		if code, listed := v.Numbers[c.number]; listed {
			taken[code] = true
		}
	}
	for _, c := range codes {
		if c.number != "" && taken[c.code] {
			values[c.number] = None
		} else if c.number != "" {
			values[c.number] = c.code
		}
	}
	return values
}

func (v Vendor) number(n Number) int {
	if value, listed := v.Numbers[n]; listed {
		return value
	}
	return v.defaults()[n]
}

func (v Vendor) errors() map[int]gpu.Error {
	prefix := cmp.Or(v.ErrorPrefix, spelling{strings.ToUpper(v.Prefix) + "_ERROR_", v.Prefix + "Error"}.in(v.Dialect))
	known, moved := map[int]gpu.Error{}, map[int]gpu.Error{}
	for _, c := range codes {
		stem := c.name.in(v.Dialect)
		described := gpu.Error{Name: prefix + stem, Class: c.class, Hint: hints[c.code]}
		if code, listed := v.Numbers[c.number]; listed && code != None {
			moved[code] = described
		} else if !listed && stem != "" {
			known[c.code] = described
		}
	}
	maps.Copy(known, moved)
	for code, e := range v.Errors {
		known[code] = gpu.Error(e)
	}
	return known
}

func (v Vendor) quirksOf(version int) gpu.Quirks {
	has := func(q Quirk) bool { return version < v.Quirks[q] }
	return gpu.Quirks{
		ImportsByPointer: has(ImportsByPointer), RetainsNoReference: has(RetainsNoReference), LeaksExportedVMM: has(LeaksExportedVMM),
		UnsignedWaits: has(UnsignedWaits), UncapturedValues: has(UncapturedValues), TextUUID: has(TextUUID), RegistersTwice: has(RegistersTwice),
	}
}

func (v Vendor) shim() shim.Spec {
	s := v.Shim
	return shim.Spec{Vendor: v.System.Vendor, Variable: s.Variable, File: s.File, Prefix: s.Prefix, Version: s.Version, Build: s.Build}
}

// constants guesses no number: what needs one that neither the table nor its shim gives stays off.
func (v Vendor) constants() gpu.Constants {
	c := gpu.Constants{Off: map[driver.Capability]string{}, Attributes: map[driver.Capability][]int{}, Overrides: map[string]uintptr{}}
	values := v.defaults()
	maps.Copy(values, v.Numbers)
	if v.Shim.File != "" {
		v.readShim(values, &c)
	}
	for capability := range stems {
		if !v.has(capability) {
			c.Off[capability] = cmp.Or(v.Off[capability], "backend "+v.Name+" does not offer it")
		}
		for _, number := range slices.Sorted(maps.Keys(constants[capability])) {
			if values[number] == None {
				c.Off[capability] = cmp.Or(c.Off[capability], fmt.Sprintf("the driver's number %s is not known", number))
			}
		}
	}
	fields := reflect.ValueOf(&c.Numbers).Elem()
	for _, number := range slices.Sorted(maps.Keys(values)) {
		if gates := attributes[number].gates; gates == "" {
			fields.FieldByName(string(number)).SetInt(int64(values[number]))
		} else if values[number] != None {
			c.Attributes[gates] = append(c.Attributes[gates], values[number])
		}
	}
	return c
}

func (v Vendor) readShim(values map[Number]int, c *gpu.Constants) {
	opened := v.shim().Open()
	read := func(serves driver.Capability, lookUp func(*shim.Shim)) {
		if off := opened.Read(lookUp); off != "" {
			c.Off[serves] = off
		}
	}
	for number, name := range v.Shim.Numbers {
		read(needing(number), func(s *shim.Shim) { values[number] = s.Number(name) })
	}
	for _, call := range v.Shim.Calls {
		serves, _ := find(stems, call)
		c.Overrides[string(call)] = 0 // the driver's own is of no use
		read(serves, func(s *shim.Shim) { c.Overrides[string(call)] = s.Function(string(call)) })
	}
}
