// Package device lets one program use the memory and streams of any vendor's accelerator,
// or of the CPU, without naming the vendor's API. It is Halyard's lowest layer and works
// within one process; packages symmem, ccl and p2p build communication on it. Use it to:
//
//   - allocate memory and copy it: [Device.Alloc], [Device.Copy]
//   - queue work and order it: [Stream], [Event]
//   - pin host memory for a device: [Device.HostRegister]
//   - export memory to a NIC as a DMA-buf, for GPUDirect RDMA: [Device.ExportDMABuf]
//   - map other processes' memory: [Device.SymPhysAlloc], [Device.SymFlatMap], [Device.ImportIPC]
//   - write to several devices at once: [Device.SymMulticastCreate]
//
// Not every device has every feature. [Device.Supports] says which it has, or why not.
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
