package capi

// #include "entry.h"
import "C"

import "github.com/halyard/halyard/device"

type dmabuf struct{ *device.DMABuf }

func (*dmabuf) kind() string { return "DMA-buf" }

//export goDMABufExport
func goDMABufExport(handle C.halyard_device, span C.halyard_span, flags C.uint32_t, into *C.halyard_dmabuf) C.halyard_status {
	return guardMake(handle, into, func(d *openDevice) (object, error) {
		export := d.ExportDMABuf
		switch flags {
		case 0:
		case C.HALYARD_DMABUF_EXACT:
			export = d.HandleForAddressRange
		default:
			return nil, invalid("%#x are not flags of a DMA-buf", flags)
		}
		exported, err := export(d.span(&span, reads))
		return &dmabuf{exported}, err
	})
}

//export goDMABufDescribe
func goDMABufDescribe(handle C.halyard_dmabuf, into *C.halyard_dmabuf_info) C.halyard_status {
	return guardInfo(handle, into, func(b *dmabuf) {
		into.offset, into.length = C.uint64_t(b.Offset()), C.uint64_t(b.Len())
		into.descriptor = C.int32_t(b.File().Fd())
	})
}

//export goDMABufClose
func goDMABufClose(handle C.halyard_dmabuf) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*dmabuf).Close) })
}
