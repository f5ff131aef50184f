// Package musa is the backend for Moore Threads GPUs. Importing it registers the backend "musa".
//
// It needs cgo and the build tag gpu, but no SDK: libmusa.so.1, or the file that
// HALYARD_MUSA_LIBRARY names, is opened on first use. It works in each device's primary context.
// Shareable memory and DMA-bufs are off until libhalyard_musa.so, which "devinfo abi --shim" builds from the SDK, is found.
package musa

import "github.com/halyard/halyard/device/driver"

// Name is the backend's name.
const Name = "musa"

var system = driver.System{
	Vendor: "Moore Threads", PCIVendor: 0x1ed5, Module: "mtgpu", Visible: []string{"MUSA_VISIBLE_DEVICES", "MTHREADS_VISIBLE_DEVICES"}, CardNodes: "mtgpu.[0-9]*",
	TensorDevice: "musa",
}

func init() { driver.Register(Driver()) }

// Driver returns the backend, so that another driver can wrap it.
func Driver() driver.Driver { return backend }
