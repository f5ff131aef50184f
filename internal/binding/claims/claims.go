// Package claims writes down what a table assumes of a vendor's headers.
package claims

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/halyard/halyard/device/driver"
)

// List collects claims.
type List struct {
	// Renames replaces names. A claim is dropped if one of its names is replaced by "".
	Renames map[string]string
	Claims  []driver.Claim
}

var identifier = regexp.MustCompile(`\w+`)

// Rename returns the expression in the vendor's names, and whether it has all of them.
func (l *List) Rename(expression string) (renamed string, named bool) {
	named = true
	renamed = identifier.ReplaceAllStringFunc(expression, func(name string) string {
		theirs, listed := l.Renames[name]
		if !listed {
			return name
		}
		named = named && theirs != ""
		return theirs
	})
	return renamed, named
}

// Add claims that the expression is true.
func (l *List) Add(expression string, optional bool) {
	if renamed, named := l.Rename(expression); named {
		l.Claims = append(l.Claims, driver.Claim{Expression: renamed, Optional: optional})
	}
}

// Equal claims that the vendor's constant has our value.
func (l *List) Equal(ours any, theirs string, optional bool) {
	l.Add(fmt.Sprintf("long(%s) == long(%v)", theirs, ours), optional)
}

// Struct claims that two structs are alike, and so is each pair of their fields.
func (l *List) Struct(ours, theirs string, fields map[string]string, optional bool) {
	l.Add(fmt.Sprintf("SAME_STRUCT(%s, %s)", ours, theirs), optional)
	l.Fields(ours, theirs, fields, optional)
}

// Fields claims that each of our fields has the place and the kind of theirs.
func (l *List) Fields(ours, theirs string, fields map[string]string, optional bool) {
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		l.Add(fmt.Sprintf("SAME_FIELD(%s, %s, %s, %s)", ours, field, theirs, fields[field]), optional)
	}
}
