package cudalike

import "github.com/halyard/halyard/errs"

// codes is the errors that a dialect has. Those with a number follow the table's value of it.
var codes = []struct {
	code   int
	name   spelling // after the prefix
	class  error
	number Number
}{
	{1, spelling{"INVALID_VALUE", "InvalidValue"}, errs.ErrInvalidArgument, InvalidValue},
	{2, spelling{"OUT_OF_MEMORY", "MemoryAllocation"}, errs.ErrOutOfMemory, ""},
	{3, spelling{"NOT_INITIALIZED", "InitializationError"}, nil, ""},
	{4, spelling{"DEINITIALIZED", "Deinitialized"}, errs.ErrClosed, ""},
	{17, spelling{runtime: "InvalidDevicePointer"}, errs.ErrInvalidArgument, InvalidPointer},
	{21, spelling{runtime: "InvalidMemcpyDirection"}, errs.ErrInvalidArgument, ""},
	{34, spelling{"STUB_LIBRARY", "StubLibrary"}, errs.ErrNotSupported, StubLibrary},
	{35, spelling{runtime: "InsufficientDriver"}, nil, ""},
	{46, spelling{driver: "DEVICE_UNAVAILABLE"}, errs.ErrBusy, ""},
	{100, spelling{"NO_DEVICE", "NoDevice"}, errs.ErrNotSupported, NoDevice},
	{101, spelling{"INVALID_DEVICE", "InvalidDevice"}, errs.ErrInvalidArgument, InvalidDevice},
	{200, spelling{driver: "INVALID_IMAGE"}, errs.ErrInvalidArgument, ""},
	{201, spelling{driver: "INVALID_CONTEXT"}, errs.ErrInvalidArgument, ""},
	{205, spelling{"MAP_FAILED", "MapBufferObjectFailed"}, nil, ""},
	{208, spelling{"ALREADY_MAPPED", "AlreadyMapped"}, errs.ErrInvalidArgument, ""},
	{209, spelling{driver: "NO_BINARY_FOR_GPU"}, errs.ErrNotSupported, ""},
	{211, spelling{"NOT_MAPPED", "NotMapped"}, errs.ErrInvalidArgument, ""},
	{214, spelling{"ECC_UNCORRECTABLE", "ECCUncorrectable"}, errs.ErrDeviceLost, ""},
	{217, spelling{"PEER_ACCESS_UNSUPPORTED", "PeerAccessUnsupported"}, errs.ErrNotSupported, ""},
	{304, spelling{"OPERATING_SYSTEM", "OperatingSystem"}, nil, ""},
	{400, spelling{"INVALID_HANDLE", "InvalidResourceHandle"}, errs.ErrInvalidArgument, ""},
	{401, spelling{"ILLEGAL_STATE", "IllegalState"}, nil, ""},
	{500, spelling{"NOT_FOUND", "SymbolNotFound"}, errs.ErrInvalidArgument, ""},
	{600, spelling{"NOT_READY", "NotReady"}, errs.ErrBusy, NotReady},
	{700, spelling{"ILLEGAL_ADDRESS", "IllegalAddress"}, errs.ErrDeviceLost, ""},
	{701, spelling{driver: "LAUNCH_OUT_OF_RESOURCES"}, errs.ErrInvalidArgument, ""},
	{702, spelling{driver: "LAUNCH_TIMEOUT"}, errs.ErrDeviceLost, ""},
	{704, spelling{"PEER_ACCESS_ALREADY_ENABLED", "PeerAccessAlreadyEnabled"}, errs.ErrInvalidArgument, PeerAlreadyEnabled},
	{705, spelling{"PEER_ACCESS_NOT_ENABLED", "PeerAccessNotEnabled"}, errs.ErrInvalidArgument, ""},
	{709, spelling{"CONTEXT_IS_DESTROYED", "ContextIsDestroyed"}, errs.ErrDeviceLost, ""},
	{710, spelling{driver: "ASSERT"}, errs.ErrDeviceLost, ""},
	{711, spelling{driver: "TOO_MANY_PEERS"}, errs.ErrOutOfMemory, ""},
	{712, spelling{"HOST_MEMORY_ALREADY_REGISTERED", "HostMemoryAlreadyRegistered"}, errs.ErrBusy, ""},
	{713, spelling{"HOST_MEMORY_NOT_REGISTERED", "HostMemoryNotRegistered"}, errs.ErrInvalidArgument, ""},
	{714, spelling{driver: "HARDWARE_STACK_ERROR"}, errs.ErrDeviceLost, ""},
	{715, spelling{driver: "ILLEGAL_INSTRUCTION"}, errs.ErrDeviceLost, ""},
	{716, spelling{driver: "MISALIGNED_ADDRESS"}, errs.ErrDeviceLost, ""},
	{717, spelling{driver: "INVALID_ADDRESS_SPACE"}, errs.ErrDeviceLost, ""},
	{718, spelling{driver: "INVALID_PC"}, errs.ErrDeviceLost, ""},
	{719, spelling{"LAUNCH_FAILED", "LaunchFailure"}, errs.ErrDeviceLost, ""},
	{800, spelling{"NOT_PERMITTED", "NotPermitted"}, errs.ErrNotSupported, NotPermitted},
	{801, spelling{"NOT_SUPPORTED", "NotSupported"}, errs.ErrNotSupported, NotSupported},
	{900, spelling{"STREAM_CAPTURE_UNSUPPORTED", "StreamCaptureUnsupported"}, errs.ErrNotSupported, ""},
	{901, spelling{"STREAM_CAPTURE_INVALIDATED", "StreamCaptureInvalidated"}, nil, ""},
	{904, spelling{"STREAM_CAPTURE_UNJOINED", "StreamCaptureUnjoined"}, errs.ErrInvalidArgument, ""},
	{906, spelling{"STREAM_CAPTURE_IMPLICIT", "StreamCaptureImplicit"}, nil, CaptureImplicit},
	{907, spelling{"CAPTURED_EVENT", "CapturedEvent"}, nil, ""},
	{999, spelling{"UNKNOWN", "Unknown"}, nil, ""},
}

var hints = map[int]string{
	46:  "another process may hold the device in exclusive mode",
	712: "another library has registered some of these bytes",
	901: "an earlier call, on any thread, has invalidated the capture",
	904: "the stream that began the capture must wait for each that joined it",
	907: "the stream is being captured into a graph",
}
