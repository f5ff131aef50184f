//go:build cgo && (gpu || maca)

package maca

import (
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// How the driver's version maps to releases of the SDK is not known, so none is refused.
var backend = cudalike.New(cudalike.Vendor{
	Name: Name, System: system, Dialect: cudalike.RuntimeAPI, Prefix: "mc",
	// It is global because the shim, like MCCL, calls into it.
	Library: dl.Search{Variable: "HALYARD_MACA_LIBRARY", Files: []string{"libmcruntime.so"}, SDK: []string{"$MACA_PATH", "$MACA_HOME", "/opt/maca"}, Global: true},
	Capabilities: []driver.Capability{
		driver.CapHostRegister, driver.CapManagedMemory, driver.CapStreamValues, driver.CapDMABuf, driver.CapIPC,
		driver.CapVMM, driver.CapMulticast, driver.CapPeerAccess, driver.CapGraphs,
	},
	Off: map[driver.Capability]string{
		driver.CapFabric:           "the size and rules of MACA's fabric handles are not public",
		driver.CapKernels:          "Halyard loads no MACA kernels",
		driver.CapRemoteWriteFlush: "MACA's wait has no flush, and no attribute says that remote writes are ordered",
	},
	Calls: map[cudalike.Call]cudalike.Function{
		cudalike.AllocHost:        {Name: "mcMallocHost"},
		cudalike.CreateTimedEvent: {},
		// Of the two calls that export a range, only this says where in the DMA-buf the range begins.
		cudalike.ExportRange: {Name: "mcMemGetHandleForAddressRangeExt", Variant: cudalike.WithOffset},
		cudalike.OpenIPC:     {Variant: cudalike.LongHandle},
		cudalike.Instantiate: {Name: "mcGraphInstantiate"},
	},
	Numbers: map[cudalike.Number]int{cudalike.PinnedFlags: 0},
	Shim: cudalike.Shim{
		Variable: "HALYARD_MACA_SHIM", File: "libhalyard_maca.so", Prefix: "halyard_maca_", Version: 1, Build: "make maca-shim",
		Numbers: map[cudalike.Number]string{
			cudalike.ManagedFlags: "attach_global", cudalike.IPCFlags: "ipc_lazy_peer_access",
			cudalike.WaitFlags: "wait_at_least", cudalike.WriteFlags: "write_default", cudalike.StreamValuesAttribute: "attribute_stream_values",
			cudalike.MulticastAttribute: "attribute_multicast", cudalike.MulticastGranularityOption: "multicast_granularity",
			cudalike.TeamBytes: "team_bytes", cudalike.TeamDevicesAt: "team_devices_at",
			cudalike.TeamSizeAt: "team_size_at", cudalike.TeamHandleTypesAt: "team_handle_types_at",
		},
		Calls: []cudalike.Call{
			cudalike.WaitValue, cudalike.WriteValue, cudalike.ExchangeCaptureMode, cudalike.CaptureInfo,
			cudalike.BeginCapture, cudalike.Instantiate, cudalike.CreateUserObject, cudalike.RetainUserObject,
		},
	},
	Errors: map[int]cudalike.Error{
		3:     {Name: "mcErrorInitializationError", Hint: "check that this user is in the group of /dev/mxcd, usually video"},
		16:    {Name: "mcErrorInvalidHostPointer", Class: errs.ErrInvalidArgument},
		31:    {Name: "mcErrorNotYetImplemented", Class: errs.ErrNotSupported},
		36:    {Name: "mcErrorCallRequiresNewerDriver", Class: errs.ErrNotSupported},
		46:    {Name: "mcErrorDevicesUnavailable", Class: errs.ErrBusy},
		201:   {Name: "mcErrorDeviceUninitialized", Class: errs.ErrInvalidArgument},
		220:   {Name: "mcErrorMxlinkUncorrectable", Class: errs.ErrDeviceLost},
		802:   {Name: "mcErrorSystemNotReady", Class: errs.ErrBusy},
		803:   {Name: "mcErrorSystemDriverMismatch", Hint: "the library and the kernel module are of different versions"},
		909:   {Name: "mcErrorTimeout"},
		2001:  {Name: "mcErrorDeviceNotFound", Class: errs.ErrNotSupported},
		10003: {Name: "mcErrorDriverMismatch"},
		10004: {Name: "mcErrorInvalidParameter", Class: errs.ErrInvalidArgument},
		10005: {Name: "mcErrorInvalidHandle", Class: errs.ErrInvalidArgument},
		10007: {Name: "mcErrorNoMemory", Class: errs.ErrOutOfMemory},
		10010: {Name: "mcErrorNotImplemented", Class: errs.ErrNotSupported},
		10011: {Name: "mcErrorUnavailable", Class: errs.ErrBusy},
		10012: {Name: "mcErrorOutOfResources", Class: errs.ErrOutOfMemory},
		10018: {Name: "mcErrorWaitTimeout"},
		10019: {Name: "mcErrorInternal"},
		10021: {Name: "mcErrorMemoryAlreadyRegistered", Class: errs.ErrBusy},
		10022: {Name: "mcErrorMemoryNotRegistered", Class: errs.ErrInvalidArgument},
		10023: {Name: "mcErrorMemoryAlignment", Class: errs.ErrInvalidArgument},
		10025: {Name: "mcErrorInvalidContext", Class: errs.ErrInvalidArgument},
		10027: {Name: "mcErrorNotFound", Class: errs.ErrInvalidArgument},
		10031: {Name: "mcErrorBusy", Class: errs.ErrBusy},
	},
	Header: cudalike.Header{Files: []string{"mcr/mc_runtime_api.h"}, Renames: map[string]string{
		"mcHostAllocPortable": "mcMallocHostDefault", "mcHostAllocMapped": "mcMallocHostDefault",
		"mcMemRangeHandleTypeDmaBufFd":      "mcMemHandleTypePosixFileDescriptor",
		"mcMemAllocationGranularityMinimum": "MC_MEM_ALLOC_GRANULARITY_MINIMUM",
		// The backend does without these.
		"mcEventDefault": "", "compressionType": "", "gpuDirectRDMACapable": "",
		// The shim translates these.
		"mcStreamCaptureModeRelaxed": "", "mcStreamCaptureStatusActive": "", "mcStreamCaptureStatusInvalidated": "",
		"mcErrorStreamCaptureImplicit": "", "mcUserObjectNoDestructorSync": "", "mcGraphUserObjectMove": "",
	}},
})
