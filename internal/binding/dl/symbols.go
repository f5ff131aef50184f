//go:build cgo

package dl

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
)

// Symbols names the function for each slot, a field of a binding's C struct of function pointers.
type Symbols map[string]string

// Prefixed merges tables of name stems, later ones over earlier, into one of exact names.
func Prefixed(prefix string, stems ...Symbols) Symbols {
	symbols := Symbols{}
	for _, table := range stems {
		for slot, stem := range table {
			symbols[slot] = prefix + stem
		}
	}
	return symbols
}

// Load fills the slots of the struct that api points to. It leaves empty those whose
// symbol the library lacks, and returns the first such symbol in order of slot, or "".
func (l *Library) Load(api any, symbols Symbols) (missing string) {
	for _, slot := range slices.Sorted(maps.Keys(symbols)) {
		address := l.Symbol(symbols[slot])
		if address == 0 {
			missing = cmp.Or(missing, symbols[slot])
		}
		SetSlot(api, slot, address)
	}
	return missing
}

// SetSlot stores a function's address. It panics if api has no such slot, which is a bug in a table.
func SetSlot(api any, slot string, address uintptr) {
	// cgo puts an underscore before a field that is named like a Go keyword.
	field := reflect.ValueOf(api).Elem().FieldByNameFunc(func(name string) bool { return name == slot || name == "_"+slot })
	if !field.IsValid() {
		panic("dl: there is no slot " + slot)
	}
	*(*uintptr)(field.Addr().UnsafePointer()) = address
}
