//go:build cgo && (cuda || maca)

package gpu

// #include "api.h"
import "C"

import (
	"cmp"
	"errors"

	"github.com/halyard/halyard/errs"
)

// check turns the code that a slot returned into an error that names the vendor's symbol.
func (l *library) check(slot string, code C.int) error {
	if code == 0 {
		return nil
	}
	return l.failure(slot, code)
}

func (l *library) failure(slot string, code C.int) error {
	known := l.vendor.Errors[int(code)]
	text := cmp.Or(l.symbols[slot], slot) + " failed"
	if known.Hint != "" {
		text += "; " + known.Hint
	}
	return l.classify(known.Class, text, code)
}

// classify takes names from our own table: a stub library gives none.
func (l *library) classify(class error, text string, code C.int) error {
	return &errs.Error{Class: class, Code: int(code), Name: cmp.Or(l.vendor.Errors[int(code)].Name, "unknown error"), Err: errors.New(text)}
}
