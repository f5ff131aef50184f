// Package maca is the backend for MetaX GPUs. Importing it registers the backend "maca".
//
// It needs cgo and the build tag gpu or maca, but no SDK: libmcruntime.so, or the file that
// HALYARD_MACA_LIBRARY names, is opened on first use. Multicast, IPC, managed memory,
// stream values and graphs need numbers that only MetaX's headers have. They are off until
// libhalyard_maca.so, which "make maca-shim" builds from those headers, is found.
package maca

import "github.com/halyard/halyard/device/driver"

// Name is the backend's name.
const Name = "maca"

var system = driver.System{
	Vendor: "MetaX", PCIVendor: 0x9999, Module: "metax", Precedence: 1, Visible: []string{"MACA_VISIBLE_DEVICES"}, TensorDevice: "cuda",
	ControlNodes: []string{"mxcd"}, CardNodes: "dri/renderD*",
	MakeNodes: "start a container with --device /dev/mxcd --device /dev/dri; on a host, reload the metax module",
}

func init() { driver.Register(Driver()) }

// Driver returns the backend, so that another driver can wrap it.
func Driver() driver.Driver { return backend }
