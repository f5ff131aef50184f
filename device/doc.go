// Package device is one interface to accelerators of any vendor, and to the CPU:
// memory, streams, events, host registration, DMA-buf export, and the mapping of
// other processes' memory.
//
// Import a backend for its side effect, then open one of its devices:
//
//	import _ "github.com/halyard/halyard/device/host"
//
//	dev, err := device.Open("host", 0, device.Options{})
//
// Any goroutine may make any call. Memory is named by a [Span], which is always
// checked; raw addresses come only from the calls whose names begin with Unsafe.
//
// # Closing
//
// Everything that is made must be closed; no finalizer does it. Close refuses new
// use at once, and a second one is harmless. If work is still in flight after
// [Options.CloseTimeout], Close returns [errs.ErrBusy] and frees nothing. Any Close
// that fails may be tried again. An object with open children, such as a device
// with buffers, is released with the last of them.
package device
