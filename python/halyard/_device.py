"""Devices, with their buffers, streams and events."""

import contextlib
import ctypes
import math
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from halyard import _allocations, _api, _dlpack, _elements
from halyard._allocations import Allocation, Viewed
from halyard._arguments import choice, instance, integer, text, word
from halyard._backends import device_count
from halyard._errors import ClosedError, Error, InvalidArgumentError, NotSupportedError
from halyard._handle import Handle, call, in_use, wait
from halyard._memory import GPU, Array, Memory, borrow, check_same_type


@dataclass(frozen=True)
class DeviceInfo:
    backend: str
    index: int
    name: str
    uuid: str
    bus_id: str
    memory: int
    host_accessible: bool


def devices(backend: str | None = None) -> list[DeviceInfo]:
    """Describes a backend's devices. It opens each for a moment."""
    found = []
    for index in range(device_count(backend)):
        with open_device(backend, index) as device:
            found.append(device.info)
    return found


def open_device(backend: str | None = None, which: int | str | None = None) -> "Device":
    """which is an index, a PCI bus id or a UUID. Without one it takes HALYARD_DEVICE, else the first."""
    device = Device()
    with device._making() as slot:
        call("halyard_device_open", word("backend", backend), device_name(which), slot)
        device._read_info()
    return device


def device_name(which: int | str | None) -> bytes | None:
    return text("the device", which if which is None or isinstance(which, str) else str(integer("the device", which)))


def why_not(name: str, handle: int, capability: str) -> str | None:
    try:
        call(name, handle, word("capability", capability))
    except NotSupportedError as error:
        return str(error)
    return None


class Fences:
    """A stream on each GPU, by which a call that has none waits for the work of DLPack's producers."""

    def __init__(self) -> None:
        self._streams: dict[tuple[str, int], Stream] = {}

    def on(self, backend: str, gpu: int) -> "Stream":
        if (backend, gpu) not in self._streams:
            with contextlib.ExitStack() as undo:
                device = undo.enter_context(open_device(backend, gpu))
                stream = undo.enter_context(device.stream())
                if self._streams.setdefault((backend, gpu), stream) is stream:
                    undo.pop_all()
        return self._streams[backend, gpu]

    def close(self) -> None:
        while self._streams:
            _, stream = self._streams.popitem()
            with stream.device:
                stream.close()


class Operands:
    """The memory of one call on a device, or of one batch."""

    def __init__(self, device: "Device", fences: Fences, stream: "Stream | None") -> None:
        self._device = device
        self._fences = fences
        self._stream = stream if stream is None else instance("stream", stream, Stream)
        self._producers: set[Stream] = set()
        self.memory: list[Memory] = []

    def add(self, what: str, array: Array, writable: bool = False) -> Memory:
        if isinstance(array, Buffer) and array.device is self._device:
            memory = array._memory()
            if self._stream is None:
                self._producers.update(self._device._streams_using(memory))
        else:
            memory = borrow(what, array, writable, self._stream_on)
        self.memory.append(memory)
        return memory

    def _stream_on(self, what: str, gpu: GPU) -> int:
        info = self._device.info
        if info.host_accessible or gpu.ordinal != info.index:
            raise InvalidArgumentError(f"{what} is on GPU {gpu.ordinal}, but the call is on {info.backend} device {info.index}")
        if not gpu.may_be_of(info.backend):
            theirs = gpu.backend or _dlpack.GPUS[gpu.device_type]
            raise InvalidArgumentError(f"{what} is on a {theirs} device, but the call is on {info.backend} device {info.index}")
        if self._stream is not None:
            return self._stream.native
        fence = self._fences.on(info.backend, info.index)
        self._producers.add(fence)
        return fence.native

    def span(self, memory: Memory) -> _api.Span:
        return _allocations.span(memory, self._device)

    def await_producers(self, timeout: float | None) -> None:
        for stream in self._producers:
            stream.wait(timeout)

    def run(self, name: str, before: tuple[object, ...], after: tuple[object, ...] = (), timeout: float | None = None) -> None:
        """Makes a call that has the stream between those arguments."""
        if self._stream is None:
            self.await_producers(timeout)
            call(name, *before, 0, *after)
        else:
            self._stream._enqueue(self.memory, name, *before, self._stream._handle, *after)


class Device(Handle):
    """Comes from open_device, or from a job. It is released with the last thing made on it."""

    _KIND = "device"
    _CLOSE = "halyard_device_close"
    _CLOSES_DESPITE_ERRORS = True

    info: DeviceInfo

    def __init__(self, job: Handle | None = None) -> None:
        super().__init__(job)
        self._fences = Fences()
        self._lock = threading.RLock()  # held alone, to replace the streams
        self._streams: tuple[weakref.ref[Stream], ...] = ()

    def _read_info(self) -> None:
        info = self._describe("halyard_device_describe", _api.DeviceInfo)
        backend, name = info.backend.decode(), info.name.decode(errors="replace")
        self.info = DeviceInfo(backend, info.index, name, info.uuid.decode(), info.bus_id.decode(), info.memory, bool(info.host_accessible))

    def _streams_using(self, memory: Memory) -> "list[Stream]":
        return [stream for reference in self._streams if (stream := reference()) and stream._uses(memory)]

    def why_not(self, capability: str) -> str | None:
        """Says why the device lacks a capability, such as "dmabuf", or returns None."""
        return why_not("halyard_device_supports", self._handle, capability)

    def supports(self, capability: str) -> bool:
        return self.why_not(capability) is None

    def free_memory(self) -> int:
        """Returns the bytes that can still be allocated."""
        free = ctypes.c_uint64()
        call("halyard_device_free_memory", self._handle, free)
        return free.value

    def alloc(self, shape: int | Sequence[int], dtype: DTypeLike = "uint8", memory: str = "device") -> "Buffer":
        """Allocates "device", "pinned", "managed" or "shareable" memory of undefined content."""
        kind = choice("memory", memory, {name: kind for name, kind in _api.MEMORIES.items() if name != "host"})
        return Buffer(self, shape, dtype)._allocate("halyard_buffer_alloc", self._handle, kind)

    def copy(self, to: Array, source: Array, *, stream: "Stream | None" = None) -> None:
        """Copies between equally long arrays of one type, each on the host or on this device."""
        operands = Operands(self, self._fences, stream)
        written, read = operands.add("the destination", to, True), operands.add("the source", source)
        check_same_type("the destination", written, "the source", read)
        operands.run("halyard_copy", (self._handle, operands.span(written), operands.span(read)))

    def fill(self, to: Array, byte: int = 0, *, stream: "Stream | None" = None) -> None:
        operands = Operands(self, self._fences, stream)
        operands.run("halyard_fill", (self._handle, operands.span(operands.add("the destination", to, True)), integer("byte", byte, 8)))

    def pin(self, data: Array) -> "Pinned":
        """Locks an array of the host and maps it for the device, until the result is closed."""
        operands, pinned = Operands(self, self._fences, None), Pinned()
        memory = in_use[pinned._key] = operands.add("data", data, True)
        pinned._make("halyard_host_register", self._handle, operands.span(memory))
        pinned._allocation = _allocations.add(Allocation(self, memory.address, _api.Span(pinned._handle, 0, memory.nbytes)))
        return pinned

    def export_dmabuf(self, data: Array, *, exact: bool = False) -> "DMABuf":
        """Exports the pages that hold an array. With exact, it must be whole pages."""
        operands, exported = Operands(self, self._fences, None), DMABuf()
        memory = in_use[exported._key] = operands.add("data", data, True)
        with exported._making() as slot:
            call("halyard_dmabuf_export", self._handle, operands.span(memory), _api.DMABUF_EXACT if exact else 0, slot)
            info = exported._describe("halyard_dmabuf_describe", _api.DmabufInfo)
        exported._descriptor = info.descriptor
        exported.offset, exported.length = info.offset, info.length
        return exported

    def stream(self, *, high_priority: bool = False) -> "Stream":
        return Stream(self)._open("halyard_stream_create", _api.STREAM_HIGH_PRIORITY if high_priority else 0)

    def wrap_stream(self, native: int) -> "Stream":
        """Takes the vendor's handle of a stream that outlives the result, such as a hipStream_t. 0 is the default stream."""
        return Stream(self)._open("halyard_stream_wrap", integer("the stream's handle", native, 64))

    def event(self) -> "Event":
        return Event()._make("halyard_event_create", self._handle)

    def close(self) -> None:
        refuse_if_lent(self)
        super().close()

    def _closed(self) -> None:
        super()._closed()
        self._fences.close()


def refuse_if_lent(handle: Handle) -> None:
    if handle._parent is not None and not handle.closed:
        raise InvalidArgumentError(f"the {handle._KIND} belongs to its {handle._parent._KIND}; close that")


class Pinned(Handle):
    _KIND = "pinned memory"
    _CLOSE = "halyard_buffer_close"

    _allocation: Allocation | None

    def _closed(self) -> None:
        self._allocation = None
        super()._closed()


class DMABuf(Handle):
    """A Linux DMA-buf, in which the array has that offset and length."""

    _KIND = "DMA-buf"
    _CLOSE = "halyard_dmabuf_close"

    _descriptor: int
    offset: int
    length: int

    def fileno(self) -> int:
        _ = self._handle
        return self._descriptor


class Buffer(Viewed):
    """Memory of a device, which DLPack's consumers view without a copy. Views stay valid after close; the last frees it."""

    _KIND = "buffer"
    _CLOSE = "halyard_buffer_close"

    def __init__(self, device: Device, shape: int | Sequence[int], dtype: DTypeLike, lender: Handle | None = None) -> None:
        super().__init__(lender)
        self._allocation: Allocation | None = None
        self._element = _elements.named(dtype)
        self.device = device
        self.shape = tuple(integer("a dimension", length, 56) for length in (shape if isinstance(shape, Sequence) else (shape,)))
        self.dtype = self._element.name
        self.nbytes = integer("the length", math.prod(self.shape) * self._element.size, 64)

    def _allocate(self, name: str, *arguments: object) -> "Buffer":
        with self._making() as slot:
            call(name, *arguments, self.nbytes, slot)
            self._cover(_api.Span(slot.value, 0, self.nbytes), self._owner)
        return self

    def _cover(self, span: _api.Span, owner: object) -> None:
        self._slot.value = span.buffer
        info = self._describe("halyard_buffer_describe", _api.BufferInfo)
        self.memory = next(name for name, kind in _api.MEMORIES.items() if kind == info.memory)
        self._on_host = bool(info.host_address) or self.device.info.host_accessible or self.memory == "pinned"
        device, is_managed = self.device.info, self.memory == "managed"
        is_on_gpu = not device.host_accessible and (is_managed or not self._on_host)
        self._halyard_gpu = GPU(device.index, _dlpack.device_type_of(device.backend, is_managed), device.backend) if is_on_gpu else None
        self._allocation = _allocations.add(Allocation(self.device, (info.host_address or info.device_address) + span.offset, span, owner))

    def _memory(self) -> Memory:
        allocation = self._allocation
        if allocation is None:
            raise ClosedError("the buffer is closed")
        return Memory(allocation.address, self.nbytes, self._element, self._halyard_gpu, True, allocation)

    @property
    def address(self) -> int:
        return self._memory().address

    def _view(self, dtype: str, consumer: int | None) -> NDArray[Any]:
        """First waits for the work that other streams than the consumer's have queued on the memory."""
        memory = self._memory()
        for stream in () if consumer == _dlpack.UNORDERED else self.device._streams_using(memory):
            if consumer != _dlpack.stream_number(stream.native, _dlpack.device_type_of(self.device.info.backend)):
                stream.wait()
        if not self.nbytes:
            return np.empty(self.shape, dtype)
        interface = {"version": 3, "shape": self.shape, "typestr": np.dtype(dtype).str, "data": (memory.address, False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, memory=memory))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if not self._on_host:
            raise InvalidArgumentError("the CPU cannot reach the buffer; copy it with Device.copy")
        if self.dtype.startswith(("bfloat", "float8")):
            raise NotSupportedError(f"NumPy has no {self.dtype}")
        view = np.asarray(self._view(self.dtype, None), dtype)
        return view.copy() if copy else view

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._halyard_gpu
        return (_dlpack.CPU, 0) if gpu is None else (gpu.device_type, gpu.ordinal)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = dl_device or self.__dlpack_device__()
        if copy or not (device == self.__dlpack_device__() or (self._on_host and device == (_dlpack.CPU, 0))):
            raise BufferError("a Halyard buffer is only viewed where it lies; copy it with Device.copy")
        code, size = _elements.DLPACK[self.dtype]
        return _dlpack.export(self._view("complex128" if size == 16 else f"uint{8 * size}", stream), code, device, max_version)

    def _drop_allocations(self) -> None:
        refuse_if_lent(self)
        self._allocation = None


class Event(Handle):
    """A point in a stream's work."""

    _KIND = "event"
    _CLOSE = "halyard_event_close"

    def done(self) -> bool:
        return call("halyard_event_wait", self._handle, 0)

    def wait(self, timeout: float | None = None) -> None:
        wait("the event", "halyard_event_wait", self._handle, timeout)


class Stream(Handle):
    """A queue of work that runs in order. It keeps the arrays of that work alive until it is seen to have finished."""

    _KIND = "stream"
    _CLOSE = "halyard_stream_close"

    native: int
    """The vendor's handle."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device = device
        self._queued: dict[object, list[Memory]] = {}
        self._users: weakref.WeakSet[Any] = weakref.WeakSet()  # the communicators that have queued work
        self._mark = Event(self)
        self._marked: list[object] = []  # what is ahead of the mark
        self._marking = threading.Lock()  # guards those two, and is never waited for

    def _open(self, name: str, argument: int) -> "Stream":
        native = ctypes.c_uint64()
        with self._making() as slot:
            call(name, self.device._handle, argument, slot)
            call("halyard_stream_native", slot, native)
            call("halyard_event_create", self.device._handle, self._mark._slot)
        self.native = native.value
        in_use[self._key] = self._queued
        with self.device._lock:
            self.device._streams = (*(old for old in self.device._streams if old()), weakref.ref(self))
        return self

    def _enqueue(self, memory: list[Memory], name: str, *arguments: object) -> None:
        key = object()
        try:
            call(name, *arguments)
        finally:
            self._queued[key] = memory
        self._reclaim()

    def _reclaim(self) -> None:
        """Lets go of finished work's arrays, for a program that waits for the stream by other means."""
        if not self._marking.acquire(blocking=False):
            return
        try:
            if self._mark.done():
                self._forget(self._marked)
                queued = list(self._queued)
                self.record(self._mark)
                self._marked = queued
        except Error:
            pass  # the stream has failed, which its next call or wait reports
        finally:
            self._marking.release()

    def _forget(self, keys: list[object]) -> None:
        for key in keys:
            self._queued.pop(key, None)

    def _uses(self, memory: Memory) -> bool:
        queued = (used for work in list(self._queued.values()) for used in work)
        return any(max(used.address, memory.address) < min(used.address + used.nbytes, memory.address + memory.nbytes) for used in queued)

    def done(self) -> bool:
        queued = list(self._queued)
        is_done = call("halyard_stream_wait", self._handle, 0)
        if is_done:
            self._forget(queued)
        return is_done

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the work queued so far. A stream whose work has failed raises that error from then on."""
        queued = list(self._queued)
        wait("the stream", "halyard_stream_wait", self._handle, timeout)
        self._forget(queued)

    def record(self, event: Event) -> None:
        """Marks the work queued so far with the event."""
        call("halyard_stream_record", self._handle, instance("event", event, Event)._handle)

    def wait_event(self, event: Event) -> None:
        """Holds back later work until the event, as it is recorded now, is reached."""
        call("halyard_stream_wait_event", self._handle, instance("event", event, Event)._handle)

    def write_value(self, word: Array, value: int) -> None:
        """Queues a store to 8 bytes that the device can reach. Whoever sees the value also sees the earlier work."""
        self._on_word("halyard_stream_write_value", word, value, True)

    def wait_value(self, word: Array, value: int) -> None:
        """Holds back later work until such a word is at least the value. Nothing else releases the stream."""
        self._on_word("halyard_stream_wait_value", word, value, False)

    def _on_word(self, name: str, word: Array, value: int, writable: bool) -> None:
        operands = Operands(self.device, self.device._fences, self)
        memory = operands.add("word", word, writable)
        # Whoever is to release the stream must get at the word without waiting for it.
        self._enqueue([memory._replace(nbytes=0)], name, self._handle, operands.span(memory), integer("value", value, 64))

    def _abandon(self, cause: BaseException) -> None:
        with contextlib.suppress(Error):
            if not self.done():
                for comm in list(self._users):
                    comm._give_up(cause)

    def _closed(self) -> None:
        self._mark._parent = None
        super()._closed()
        self._queued.clear()
        self._mark.close()
