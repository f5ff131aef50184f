//go:build cgo && gpu

package cann

// #include "calls.h"
import "C"

import (
	"cmp"
	"crypto/rand"
	_ "embed"
	"fmt"

	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/driverkit"
	"github.com/halyard/halyard/errs"
)

//go:embed api.h
var declarations string

var backend = driverkit.New(driverkit.Vendor{
	Name: Name, System: system, List: list, Open: open, Codes: codes, CheckedAgainst: "ACL 1.17 (CANN 9.1)",
	Prefix: "acl", Declarations: declarations, Functions: &C.hy_acl, Headers: []string{"acl/acl_rt.h", "acl/error_codes/rt_error_codes.h"},
	Search: dl.Search{
		Variable: "HALYARD_CANN_LIBRARY", Files: []string{"libascendcl.so"}, SDK: []string{"$ASCEND_HOME_PATH", "$ASCEND_TOOLKIT_HOME"},
		Folders: []string{"/usr/local/Ascend/cann/lib64", "/usr/local/Ascend/ascend-toolkit/latest/lib64", "$HOME/Ascend/ascend-toolkit/latest/lib64"},
	},
})

var tokens driverkit.Tokens

var codes = driverkit.Codes{Prefix: "ACL_ERROR_", Classes: map[error]map[int]string{
	errs.ErrNotSupported:    {200001: "API_NOT_SUPPORT", 200006: "FEATURE_UNSUPPORTED", 207000: "RT_FEATURE_NOT_SUPPORT", 207004: "RT_NO_DEVICE"},
	errs.ErrOutOfMemory:     {207001: "RT_MEMORY_ALLOCATION", 207007: "RT_NO_EVENT_RESOURCE", 207008: "RT_NO_STREAM_RESOURCE", 207018: "RT_DEVICE_OOM"},
	errs.ErrBusy:            {507910: "HOST_MEMORY_ALREADY_REGISTERED"},
	errs.ErrInvalidArgument: {100000: "INVALID_PARAM", 107000: "RT_PARAM_INVALID", 107017: "RT_INVALID_HANDLE", 207006: "RT_NO_PERMISSION"},
	errs.ErrDeviceLost: {
		107022: "RT_DEVICE_TASK_ABORT", 507010: "RT_LOST_HEARTBEAT", 507013: "RT_SYS_DMA", 507014: "RT_AICORE_TIMEOUT", 507015: "RT_AICORE_EXCEPTION",
		507017: "RT_AICPU_TIMEOUT", 507018: "RT_AICPU_EXCEPTION", 507034: "RT_VECTOR_CORE_TIMEOUT", 507035: "RT_VECTOR_CORE_EXCEPTION",
		507048: "RT_FFTS_PLUS_TIMEOUT", 507053: "RT_DEVICE_MEM_ERROR", 507054: "RT_HBM_MULTI_BIT_ECC_ERROR", 507056: "RT_LINK_ERROR",
	},
}}

func check(result C.hy_result) error {
	if result.code == 0 {
		return nil
	}
	return codes.Failure(C.GoString(result.symbol), int(result.code))
}

// list starts ACL, which is never finalized. It does without what a release or a card cannot tell.
func list() (devices []driver.Info, err error) {
	if result := C.aclInit(0, nil); result.code != 0 && result.code != C.HY_ERROR_REPEAT_INITIALIZE {
		return nil, check(result)
	}
	count, major, minor, patch := C.uint32_t(0), C.int(0), C.int(0), C.int(0)
	err = cmp.Or(check(C.aclrtGetDeviceCount(0, &count)), check(C.aclrtGetVersion(0, &major, &minor, &patch)))
	for index := range count {
		uuid, bus, memory := C.hy_rtUuid{}, [32]C.char{}, C.int64_t(0)
		name := "NPU-unnamed-" + rand.Text() // better that no other process knows the card, than that one mistakes it
		if C.aclrtDeviceGetUuid(0, C.int(index), &uuid).code == 0 && uuid != (C.hy_rtUuid{}) {
			name = fmt.Sprintf("NPU-%x", C.GoStringN(&uuid.bytes[0], C.sizeof_hy_rtUuid))
		}
		C.aclrtDeviceGetPCIBusId(0, C.int(index), &bus[0], C.int(len(bus)-1))
		C.aclrtGetDeviceInfo(0, index, C.HY_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE, &memory)
		busID, _ := driver.ParseBusID(C.GoString(&bus[0]))
		devices = append(devices, driver.Info{
			Name: C.GoString(C.hy_name()), UUID: name, BusID: busID, Memory: int(memory), DriverVersion: fmt.Sprintf("%d.%d.%d", major, minor, patch),
			ForeignStreams: true, UnsignedWaits: true, RegisterAlignment: pageSize,
			PrivateHostMappings: true, PrivateEvents: true, SeparateMappings: true, DeviceOnlyIPC: true,
		})
	}
	return devices, err
}

// device is one open of a card. Its fields are fixed once it is open.
type device struct {
	driverkit.Capabilities
	driverkit.Copies
	driver.VMM
	context    C.hy_ref               // never reset: threads keep it, and would be left with a dead one
	properties C.hy_rtPhysicalMemProp // of its shareable memory, with its location
	process    C.int
	hostCalls  dl.HostCalls
}

func open(index int, off map[driver.Capability]string) (_ driver.Device, err error) {
	d := &device{properties: C.hy_rtPhysicalMemProp{handleType: C.HY_MEM_HANDLE_TYPE_NONE, allocationType: C.HY_MEM_ALLOCATION_TYPE_PINNED, memAttr: C.HY_HBM_MEM_HUGE}}
	d.properties.location = C.hy_rtMemLocation{id: C.uint32_t(index), _type: C.HY_MEM_LOCATION_TYPE_DEVICE}
	d.Queue, d.VMM = d, tokens.Wrap(vmm{d}, index, d)
	if err := check(C.hy_open(C.int(index), &d.context)); err != nil {
		return nil, err
	}
	d.SyncStream, err = d.NewStream()
	if err != nil {
		return nil, err
	}
	if err := check(C.aclrtDeviceGetBareTgid(d.context, &d.process)); err != nil {
		off[driver.CapIPC], off[driver.CapVMM] = cmp.Or(off[driver.CapIPC], err.Error()), cmp.Or(off[driver.CapVMM], err.Error())
	}
	if !driverkit.LinuxIsAfter(5, 10) {
		off[driver.CapHostRegister] = "ACL registers ordinary memory safely only on Linux after 5.10; use pinned memory"
	}
	off[driver.CapDMABuf], off[driver.CapMulticast] = "ACL exports no DMA-buf", "ACL has no multicast"
	return d.Probe(d, off, driver.CapHostRegister, driver.CapStreamValues, driver.CapBatchCopy, driver.CapPeerAccess, driver.CapIPC, driver.CapVMM)
}

func (d *device) Close() error {
	d.hostCalls.Forget()
	return d.DestroyStream(d.SyncStream)
}

func (d *device) CanAccessPeer(peer int) (bool, error) {
	var can C.int
	err := check(C.aclrtDeviceCanAccessPeer(d.context, &can, C.int(d.properties.location.id), C.int(peer)))
	return can != 0, err
}

func (d *device) EnablePeerAccess(peer int) error {
	return check(C.aclrtDeviceEnablePeerAccess(d.context, C.int(peer), 0))
}
