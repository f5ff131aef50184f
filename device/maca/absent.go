//go:build !cgo || !(gpu || maca)

package maca

import "github.com/halyard/halyard/internal/binding/absent"

var backend = absent.New(Name, "maca", system)
