//go:build !cgo || !(gpu || maca)

package mccl

import (
	"github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/binding/absentccl"
)

var library = absentccl.New(name, maca.Driver())
