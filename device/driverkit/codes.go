package driverkit

import (
	"fmt"

	"github.com/halyard/halyard/errs"
)

// Codes is a vendor's error codes.
type Codes struct {
	Prefix string // of their names
	// Classes has the rest of each name, by class of package errs and by code.
	Classes map[error]map[int]string
}

// Failure returns the error of a call that gave the code, which need not be listed.
func (c Codes) Failure(symbol string, code int) error {
	for class, names := range c.Classes {
		if name, known := names[code]; known {
			return &errs.Error{Class: class, Code: code, Name: c.Prefix + name, Err: fmt.Errorf("%s failed", symbol)}
		}
	}
	return &errs.Error{Code: code, Err: fmt.Errorf("%s failed with code %d", symbol, code)}
}
