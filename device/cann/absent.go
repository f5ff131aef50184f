//go:build !cgo || !gpu

package cann

import "github.com/halyard/halyard/internal/binding/absent"

var backend = absent.New(Name, "gpu", system)
