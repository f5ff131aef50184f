"""Collectives and memory transfers on any vendor's accelerator."""

# Every "import torch" runs this file, so it imports nothing until a name is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from halyard._backends import device_count
    from halyard._comm import Batch, Communicator, Message, Window
    from halyard._device import Buffer, Device, DeviceInfo, DMABuf, Event, Pinned, Stream, devices, open_device
    from halyard._engine import (
        Engine,
        Envelope,
        Grant,
        Notification,
        Peer,
        PeerEvent,
        Pieces,
        Receive,
        Region,
        Request,
        Signal,
        Stats,
        Transfer,
    )
    from halyard._errors import (
        AbortedError,
        BusyError,
        CancelledError,
        ClosedError,
        ConnectionInterruptedError,
        DeviceLostError,
        Error,
        FailedError,
        ForkedError,
        InvalidArgumentError,
        NotSupportedError,
        OutOfMemoryError,
        PeerLostError,
        StaleHandleError,
        StaleKeyError,
        TimedOutError,
        TooSmallError,
    )
    from halyard._job import Group, Job, init
    from halyard._symmetric import SymmetricMemory
else:

    def __getattr__(name: str) -> object:
        import importlib

        if name in __all__:
            for part in ("_errors", "_backends", "_device", "_comm", "_symmetric", "_job", "_engine"):
                module = importlib.import_module(f"halyard.{part}")
                if hasattr(module, name) and getattr(module, name).__module__ in (module.__name__, __name__):
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'halyard' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AbortedError",
    "Batch",
    "Buffer",
    "BusyError",
    "CancelledError",
    "ClosedError",
    "Communicator",
    "ConnectionInterruptedError",
    "DMABuf",
    "Device",
    "DeviceInfo",
    "DeviceLostError",
    "Engine",
    "Envelope",
    "Error",
    "Event",
    "FailedError",
    "ForkedError",
    "Grant",
    "Group",
    "InvalidArgumentError",
    "Job",
    "Message",
    "NotSupportedError",
    "Notification",
    "OutOfMemoryError",
    "Peer",
    "PeerEvent",
    "PeerLostError",
    "Pieces",
    "Pinned",
    "Receive",
    "Region",
    "Request",
    "Signal",
    "StaleHandleError",
    "StaleKeyError",
    "Stats",
    "Stream",
    "SymmetricMemory",
    "TimedOutError",
    "TooSmallError",
    "Transfer",
    "Window",
    "device_count",
    "devices",
    "init",
    "open_device",
]
