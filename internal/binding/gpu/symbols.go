//go:build cgo

package gpu

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/dl"
)

// Symbols gives the functions for the slots of api.h, by the capability that is off without them.
type Symbols map[driver.Capability]dl.Symbols

// The keys of the symbols that serve no one capability.
const (
	Required driver.Capability = ""
	Optional driver.Capability = "optional"
)

// Prefixed returns a vendor's exact names: its prefix before the common stems and its own.
func Prefixed(prefix string, own Symbols) Symbols {
	symbols := Symbols{}
	for _, stems := range []Symbols{commonStems, own} {
		for capability := range stems {
			symbols[capability] = dl.Prefixed(prefix, commonStems[capability], own[capability])
		}
	}
	return symbols
}

// commonStems is the names that differ between vendors only in their prefix.
var commonStems = Symbols{
	Required: {
		"init":               "Init",
		"driver_version":     "DriverGetVersion",
		"device_at":          "DeviceGet",
		"device_name":        "DeviceGetName",
		"device_bus_id":      "DeviceGetPCIBusId",
		"attribute":          "DeviceGetAttribute",
		"synchronize_stream": "StreamSynchronize",
		"host_function":      "LaunchHostFunc",
		"record_event":       "EventRecord",
		"wait_event":         "StreamWaitEvent",
		"query_event":        "EventQuery",
		"elapsed":            "EventElapsedTime",
	},
	driver.CapVMM: {
		"granularity":      "MemGetAllocationGranularity",
		"create_physical":  "MemCreate",
		"retain_physical":  "MemRetainAllocationHandle",
		"release_physical": "MemRelease",
		"export_physical":  "MemExportToShareableHandle",
		"import_physical":  "MemImportFromShareableHandle",
		"reserve":          "MemAddressReserve",
		"unreserve":        "MemAddressFree",
		"map":              "MemMap",
		"unmap":            "MemUnmap",
		"set_access":       "MemSetAccess",
	},
	driver.CapMulticast: {
		"multicast_granularity": "MulticastGetGranularity",
		"create_multicast":      "MulticastCreate",
		"add_to_multicast":      "MulticastAddDevice",
		"bind_multicast":        "MulticastBindMem",
		"unbind_multicast":      "MulticastUnbind",
	},
	driver.CapIPC: {
		"export_ipc": "IpcGetMemHandle",
		"close_ipc":  "IpcCloseMemHandle",
	},
	driver.CapPeerAccess: {"can_access_peer": "DeviceCanAccessPeer"},
}
