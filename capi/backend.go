package capi

// #include "entry.h"
import "C"

import (
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
)

//export goBackendCount
func goBackendCount(count *C.uint32_t) C.halyard_status {
	return guard(func() error {
		if err := required("the place for the count", count); err != nil {
			return err
		}
		*count = C.uint32_t(len(device.Backends()))
		return nil
	})
}

//export goBackendDescribe
func goBackendDescribe(index C.uint32_t, into *C.halyard_backend_info) C.halyard_status {
	return guard(func() error {
		if err := checkResult(into); err != nil {
			return err
		}
		names := device.Backends()
		if int(index) >= len(names) {
			return invalid("there is no backend %d among %d", index, len(names))
		}
		storeText(into.name[:], names[index])
		storeText(into.tensor_device[:], driver.SystemOf(names[index]).TensorDevice)
		return nil
	})
}
