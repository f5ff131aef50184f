//go:build cgo && (cuda || maca)

package gpu

// #include "calls.h"
import "C"

import (
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// A handle always travels in the larger of the vendors' sizes, padded with zeros.
const ipcHandleSize = C.sizeof_hy_ipc_128

// ExportIPC keeps the offset itself: for an interior pointer, drivers give the base's handle.
func (d *device) ExportIPC(address driver.Address) ([]byte, int, error) {
	base, _, err := d.MappingAt(address)
	if err != nil {
		return nil, 0, err
	}
	handle := make([]byte, ipcHandleSize)
	err = d.check("export_ipc", C.hy_export_ipc(d.caller, unsafe.Pointer(&handle[0]), C.hy_address(base)))
	return handle, int(address - base), err
}

func (d *device) OpenIPC(handle []byte) (driver.Address, error) {
	if len(handle) != ipcHandleSize {
		return 0, errs.New(errs.ErrInvalidArgument, "an IPC handle has %d bytes, not %d", ipcHandleSize, len(handle))
	}
	var base C.hy_address
	var err error
	if bytes := unsafe.Pointer(&handle[0]); d.api.open_ipc_64 != nil {
		err = d.check("open_ipc_64", C.hy_open_ipc_64(d.caller, &base, *(*C.hy_ipc_64)(bytes), C.uint(d.IPCFlags)))
	} else {
		err = d.check("open_ipc_128", C.hy_open_ipc_128(d.caller, &base, *(*C.hy_ipc_128)(bytes), C.uint(d.IPCFlags)))
	}
	return driver.Address(base), err
}

func (d *device) CloseIPC(base driver.Address) error {
	return d.check("close_ipc", C.hy_close_ipc(d.caller, C.hy_address(base)))
}
