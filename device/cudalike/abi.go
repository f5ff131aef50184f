//go:build cgo

package cudalike

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/claims"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// layout pairs one of the binding's structs with the vendor's, and their fields.
type layout struct {
	ours   string
	theirs spelling
	fields map[string]string
}

// layouts has the structs that each slot takes by pointer. Those passed by value are part of the signature.
var layouts = map[Call][]layout{
	CreatePhysical: {
		{"hy_location", spelling{"@memLocation", "@MemLocation"}, map[string]string{"type": "type", "id": "id"}},
		{"hy_allocation", spelling{"@memAllocationProp", "@MemAllocationProp"}, map[string]string{
			"type": "type", "handle_types": "requestedHandleTypes", "location": "location", "win32": "win32HandleMetaData",
			"compression": "allocFlags.compressionType", "rdma": "allocFlags.gpuDirectRDMACapable",
		}},
	},
	SetAccess: {{"hy_access", spelling{"@memAccessDesc", "@MemAccessDesc"}, map[string]string{"location": "location", "flags": "flags"}}},
	CopyBatch: {{"hy_copy_attributes", spelling{"@memcpyAttributes", "@MemcpyAttributes"}, map[string]string{
		"source_order": "srcAccessOrder", "source_hint": "srcLocHint", "target_hint": "dstLocHint", "flags": "flags",
	}}},
}

// abi claims every prototype, struct and number that the backend uses, but for what the shim supplies.
func (v Vendor) abi() driver.ABI {
	list := claims.List{Renames: v.Header.Renames}
	v.claimCalls(&list)
	v.claimNumbers(&list)
	known := v.errors()
	for _, code := range slices.Sorted(maps.Keys(known)) {
		list.Equal(code, known[code].Name, true)
	}
	abi := driver.ABI{Headers: v.Header.Files, Defines: v.Header.Defines, Declarations: gpu.Declarations, Claims: list.Claims, CheckedAgainst: v.Header.CheckedAgainst}
	if v.generatesShim() {
		abi.ShimFile, abi.ShimSource = v.Shim.File, v.shimSource(&list)
	}
	return abi
}

func (v Vendor) generatesShim() bool { return v.Shim.File != "" && len(v.Shim.Calls) == 0 }

func (v Vendor) shimSource(list *claims.List) string {
	const export = "extern \"C\" const int64_t %s%s = int64_t(%v);\n"
	var source strings.Builder
	fmt.Fprintf(&source, export, v.Shim.Prefix, "version", v.Shim.Version)
	for _, number := range slices.Sorted(maps.Keys(v.Shim.Numbers)) {
		if name, named := list.Rename(v.spell(nameOf(number))); named {
			fmt.Fprintf(&source, export, v.Shim.Prefix, v.Shim.Numbers[number], name)
		}
	}
	return source.String()
}

// restsOnShim reports whether a generated shim vouches for the capability, which the headers must then have whole.
func (v Vendor) restsOnShim(c driver.Capability) bool {
	return v.generatesShim() && slices.ContainsFunc(slices.Collect(maps.Keys(constants[c])), func(n Number) bool { return v.Shim.Numbers[n] != "" })
}

func nameOf(number Number) spelling {
	if serves, isConstant := find(constants, number); isConstant {
		return constants[serves][number].name
	}
	name := attributes[number].name
	return spelling{"@_DEVICE_ATTRIBUTE_" + name.driver, "@DeviceAttribute" + name.runtime}
}

func (v Vendor) spell(s spelling) string {
	return strings.ReplaceAll(s.in(v.Dialect), "@", spelling{strings.ToUpper(v.Prefix), v.Prefix}.in(v.Dialect))
}

func (v Vendor) claimCalls(list *claims.List) {
	for _, call := range v.calls() {
		slot := Call(call.Symbols[0].Slot)
		if slices.Contains(v.Shim.Calls, slot) {
			continue
		}
		mayLack := call.Serves != required && !v.restsOnShim(call.Serves) || len(call.Symbols) > 1
		for _, symbol := range call.Symbols {
			list.Add(fmt.Sprintf("SAME_FUNCTION(decltype(hy_api::%s), %s)", symbol.Slot, symbol.Name), mayLack)
		}
		for _, l := range layouts[slot] {
			list.Struct(l.ours, v.spell(l.theirs), l.fields, mayLack)
		}
	}
	if v.has(driver.CapFabric) {
		list.Struct("hy_fabric_handle", v.spell(spelling{"@memFabricHandle", "@MemFabricHandle_t"}), nil, true)
	}
}

func (v Vendor) claimNumbers(list *claims.List) {
	claim := func(number Number, mayLack bool) {
		name := nameOf(number)
		if _, shimmed := v.Shim.Numbers[number]; !shimmed && v.number(number) != None && v.spell(name) != "" {
			list.Equal(v.number(number), v.spell(name), mayLack)
		}
	}
	_, batches := v.Calls[CopyBatch]
	for _, c := range slices.Sorted(maps.Keys(constants)) {
		for _, number := range slices.Sorted(maps.Keys(constants[c])) {
			if v.has(c) && (c != optional || batches) {
				claim(number, c != required)
			}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(attributes)) {
		claim(number, true)
	}
}
