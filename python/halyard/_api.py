"""halyard.h for ctypes. A test compares the two."""

import ctypes
import functools
from ctypes import POINTER, Structure, c_char, c_char_p, c_double, c_int32, c_int64, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any

from halyard import _library

OK, PENDING = 0, 1
HOST_ADDRESS, DEVICE_ADDRESS = 0, 1
ANY_RANK = -1
MAX_NAME = 255
PREMUL_SUM = 256
STREAM_HIGH_PRIORITY = 1
DMABUF_EXACT = 1


def _numbered(names: str, first: int = 0) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first)}


MEMORIES = _numbered("host device pinned managed shareable")
TYPES = _numbered("int8 uint8 int32 uint32 int64 uint64 float16 float32 float64 bfloat16 float8_e4m3 float8_e5m2 int16 bool")
OPERATORS = _numbered("sum prod max min avg bit_and bit_or bit_xor")
KINDS = _numbered(
    "all_reduce reduce reduce_scatter reduce_scatter_v broadcast all_gather all_gather_v gather scatter all_to_all all_to_all_v send recv",
    1,
)
WINDOWS = _numbered("symmetric asymmetric local")
MULTICASTS = _numbered("auto off required")
ACCESSES = _numbered("private read_only read_write")
OPERATIONS = _numbered("write read", 1)


class Sized(Structure):
    """A struct that begins with its size."""

    __slots__ = ()  # here and below: setting a field that a struct lacks must fail

    def __init__(self) -> None:
        self.size = ctypes.sizeof(self)


class BackendInfo(Sized):
    __slots__ = ()
    _fields_ = (("size", c_uint64), ("name", c_char * 32), ("tensor_device", c_char * 32))


class DeviceInfo(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("memory", c_uint64),
        ("index", c_uint32),
        ("host_accessible", c_uint32),
        ("backend", c_char * 32),
        ("name", c_char * (MAX_NAME + 1)),
        ("uuid", c_char * 64),
        ("bus_id", c_char * 32),
    )


class BufferInfo(Sized):
    __slots__ = ()
    _fields_ = (("size", c_uint64), ("length", c_uint64), ("host_address", c_uint64), ("device_address", c_uint64), ("memory", c_uint32))


class Span(Structure):
    _fields_ = (("buffer", c_uint64), ("offset", c_uint64), ("length", c_uint64))


class DmabufInfo(Sized):
    __slots__ = ()
    _fields_ = (("size", c_uint64), ("offset", c_uint64), ("length", c_uint64), ("descriptor", c_int32))


class JobOptions(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("rank", c_uint32),
        ("ranks", c_uint32),
        ("name", c_char_p),
        ("address", c_char_p),
        ("secret", c_char_p),
        ("backend", c_char_p),
        ("device", c_char_p),
        ("transport", c_char_p),
        ("silence_ms", c_uint64),
        ("watchdog_ms", c_uint64),
        ("join", c_uint32),
        ("no_launcher", c_uint32),
    )


class JobInfo(Sized):
    __slots__ = ()
    _fields_ = (("size", c_uint64), ("group", c_uint64), ("device", c_uint64), ("comm", c_uint64))


class GroupInfo(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("rank", c_uint32),
        ("ranks", c_uint32),
        ("local_rank", c_uint32),
        ("machine", c_uint32),
        ("machines", c_uint32),
        ("epoch", c_uint32),
    )


class CommInfo(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("rank", c_uint32),
        ("ranks", c_uint32),
        ("calls", c_uint64),
        ("bytes", c_uint64),
        ("library", c_char * 32),
    )


class Call(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("kind", c_uint32),
        ("type", c_uint32),
        ("op", c_uint32),
        ("peer", c_int32),
        ("send", Span),
        ("recv", Span),
        ("send_parts", c_void_p),
        ("recv_parts", c_void_p),
        ("factor", c_double),
    )


class SymmemOptions(Sized):
    __slots__ = ()
    _fields_ = (("size", c_uint64), ("channels", c_uint32), ("multicast", c_uint32))


class SymmemInfo(Sized):
    __slots__ = ()
    _fields_ = (("size", c_uint64), ("rank", c_uint32), ("ranks", c_uint32), ("stride", c_uint64), ("local", Span), ("flat", Span))


class EngineOptions(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("name", c_char_p),
        ("name_length", c_uint64),
        ("listen", c_char_p),
        ("advertise", c_char_p),
        ("transport", c_char_p),
        ("socket_dir", c_char_p),
        ("nic", c_char_p),
        ("connect_timeout_ms", c_uint64),
        ("peer_timeout_ms", c_uint64),
        ("close_timeout_ms", c_uint64),
        ("log", c_void_p),
        ("log_context", c_void_p),
        ("secret", c_char_p),
    )


class EngineInfo(Sized):
    __slots__ = ()
    _fields_ = (("size", c_uint64), ("peers", c_uint64), ("address", c_char * (2 * (MAX_NAME + 1))), ("secret", c_char * (MAX_NAME + 1)))


class Stats(Sized):
    __slots__ = ()
    _fields_ = (("size", c_uint64), ("transfers", c_uint64), ("errors", c_uint64), ("bytes_out", c_uint64), ("bytes_in", c_uint64))


class Key(Structure):
    _fields_ = (("bytes", c_uint8 * 64),)


class RegionOptions(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("address", c_uint64),
        ("length", c_uint64),
        ("memory", c_uint32),
        ("access", c_uint32),
        ("device", c_uint64),
        ("backend", c_char_p),
        ("name", c_char_p),
        ("name_length", c_uint64),
        ("buffer", c_uint64),
    )


class PeerInfo(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("id", c_uint64),
        ("name_length", c_uint64),
        ("name", c_char * (MAX_NAME + 1)),
        ("transport", c_char * 8),
    )


class PeerEvent(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("id", c_uint64),
        ("status", c_int32),
        ("name_length", c_uint64),
        ("name", c_char * (MAX_NAME + 1)),
        ("reason", c_char * 512),
    )


class Piece(Structure):
    _fields_ = (
        ("local", c_uint64),
        ("local_offset", c_uint64),
        ("remote", POINTER(Key)),
        ("remote_offset", c_uint64),
        ("length", c_uint64),
    )


class PostOptions(Sized):
    __slots__ = ()
    _fields_ = (("size", c_uint64), ("notification", c_char_p), ("notification_length", c_uint64))


class Order(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("after", c_uint64),
        ("signal_key", POINTER(Key)),
        ("signal_offset", c_uint64),
        ("signal_add", c_uint64),
    )


class Tag(Structure):
    _fields_ = (("value", c_uint64), ("ignore", c_uint64))


class Envelope(Sized):
    __slots__ = ()
    _fields_ = (("size", c_uint64), ("sender_id", c_uint64), ("length", c_uint64), ("tag", c_uint64), ("tagged", c_uint32))


class Notification(Sized):
    __slots__ = ()
    _fields_ = (
        ("size", c_uint64),
        ("data", c_void_p),
        ("room", c_uint64),
        ("length", c_uint64),
        ("sender_length", c_uint64),
        ("sender", c_char * (MAX_NAME + 1)),
        ("sender_id", c_uint64),
    )


# The functions that return a status, without "halyard_". Arrays of parts, pieces and ranges are NumPy's.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "backend_count": (POINTER(c_uint32),),
    "backend_describe": (c_uint32, POINTER(BackendInfo)),
    "device_count": (c_char_p, POINTER(c_uint32)),
    "device_open": (c_char_p, c_char_p, POINTER(c_uint64)),
    "device_close": (c_uint64,),
    "device_describe": (c_uint64, POINTER(DeviceInfo)),
    "device_supports": (c_uint64, c_char_p),
    "device_free_memory": (c_uint64, POINTER(c_uint64)),
    "buffer_alloc": (c_uint64, c_uint32, c_uint64, POINTER(c_uint64)),
    "buffer_wrap": (c_uint64, c_uint32, c_uint64, c_uint64, POINTER(c_uint64)),
    "buffer_close": (c_uint64,),
    "buffer_describe": (c_uint64, POINTER(BufferInfo)),
    "copy": (c_uint64, Span, Span, c_uint64),
    "fill": (c_uint64, Span, c_uint8, c_uint64),
    "host_register": (c_uint64, Span, POINTER(c_uint64)),
    "dmabuf_export": (c_uint64, Span, c_uint32, POINTER(c_uint64)),
    "dmabuf_describe": (c_uint64, POINTER(DmabufInfo)),
    "dmabuf_close": (c_uint64,),
    "stream_create": (c_uint64, c_uint32, POINTER(c_uint64)),
    "stream_wrap": (c_uint64, c_uint64, POINTER(c_uint64)),
    "stream_native": (c_uint64, POINTER(c_uint64)),
    "stream_wait": (c_uint64, c_int64),
    "stream_record": (c_uint64, c_uint64),
    "stream_wait_event": (c_uint64, c_uint64),
    "stream_write_value": (c_uint64, Span, c_uint64),
    "stream_wait_value": (c_uint64, Span, c_uint64),
    "stream_close": (c_uint64,),
    "event_create": (c_uint64, POINTER(c_uint64)),
    "event_wait": (c_uint64, c_int64),
    "event_close": (c_uint64,),
    "job_join": (POINTER(JobOptions), c_int64, POINTER(c_uint64)),
    "job_describe": (c_uint64, POINTER(JobInfo)),
    "job_rebuild": (c_uint64, c_int64),
    "job_shrink": (c_uint64, c_int64),
    "job_grow": (c_uint64, c_uint32, c_int64),
    "job_close": (c_uint64,),
    "group_describe": (c_uint64, POINTER(GroupInfo)),
    "group_previous_rank": (c_uint64, c_uint32, POINTER(c_int32)),
    "group_form": (c_uint64, c_char_p, POINTER(c_uint32), c_uint32, c_int64, POINTER(c_uint64)),
    "group_close": (c_uint64,),
    "comm_create": (c_uint64, c_uint64, c_int64, POINTER(c_uint64)),
    "comm_split": (c_uint64, c_int32, c_int32, c_int64, POINTER(c_uint64)),
    "comm_describe": (c_uint64, POINTER(CommInfo)),
    "comm_supports": (c_uint64, c_char_p),
    "comm_check": (c_uint64,),
    "comm_abort": (c_uint64, c_int32, c_char_p),
    "comm_close": (c_uint64,),
    "comm_alloc": (c_uint64, c_uint64, POINTER(c_uint64)),
    "window_register": (c_uint64, Span, c_uint32, c_int64, POINTER(c_uint64)),
    "window_drain": (c_uint64, c_int64),
    "window_close": (c_uint64,),
    "barrier": (c_uint64, c_uint64, c_int64),
    "comm_run": (c_uint64, POINTER(Call), c_uint64, c_uint64, c_int64),
    "post_send": (c_uint64, Span, c_int32, c_uint32, POINTER(c_uint64)),
    "post_recv": (c_uint64, Span, c_int32, c_uint32, POINTER(c_uint64)),
    "message_wait": (c_uint64, c_int64, POINTER(c_int32)),
    "symmem_alloc": (c_uint64, c_uint64, c_uint64, POINTER(SymmemOptions), c_int64, POINTER(c_uint64)),
    "symmem_describe": (c_uint64, POINTER(SymmemInfo)),
    "symmem_peer": (c_uint64, c_int32, POINTER(Span)),
    "symmem_signal": (c_uint64, c_int32, c_uint32, c_uint64, c_uint64),
    "symmem_wait": (c_uint64, c_int32, c_uint32, c_uint64, c_uint64, c_int64),
    "symmem_barrier": (c_uint64, c_uint64, c_int64),
    "symmem_check": (c_uint64,),
    "symmem_abort": (c_uint64, c_char_p),
    "symmem_drain": (c_uint64, c_int64),
    "symmem_close": (c_uint64,),
    "engine_create": (POINTER(EngineOptions), POINTER(c_uint64)),
    "engine_destroy": (c_uint64,),
    "engine_metadata": (c_uint64, c_void_p, c_uint64, POINTER(c_uint64)),
    "engine_describe": (c_uint64, POINTER(EngineInfo)),
    "engine_stats": (c_uint64, c_char_p, POINTER(Stats)),
    "region_register": (c_uint64, POINTER(RegionOptions), POINTER(c_uint64)),
    "region_key": (c_uint64, POINTER(Key)),
    "region_deregister": (c_uint64,),
    "peer_add": (c_uint64, c_void_p, c_uint64, POINTER(c_uint64)),
    "peer_dial": (c_uint64, c_char_p, c_char_p, c_int64, POINTER(c_uint64)),
    "peer_find": (c_uint64, c_uint64, POINTER(c_uint64)),
    "peer_describe": (c_uint64, POINTER(PeerInfo)),
    "peer_stats": (c_uint64, POINTER(Stats)),
    "peer_event_take": (c_uint64, c_int64, POINTER(PeerEvent)),
    "peer_connect": (c_uint64, c_int64),
    "peer_key": (c_uint64, c_void_p, c_uint64, POINTER(Key)),
    "peer_route": (c_uint64, c_uint64, POINTER(Key), c_int64, c_char_p, c_uint64),
    "peer_wait_value": (c_uint64, c_uint64, c_uint64, c_uint64, c_int64),
    "peer_remove": (c_uint64,),
    "grant_create": (c_uint64, c_uint64, c_void_p, c_uint64, c_uint32, POINTER(c_uint64)),
    "grant_key": (c_uint64, POINTER(Key)),
    "grant_revoke": (c_uint64, c_int64),
    "request_prepare": (c_uint64, c_uint32, c_void_p, c_uint64, POINTER(c_uint64)),
    "request_post_ordered": (c_uint64, POINTER(PostOptions), POINTER(Order)),
    "request_poll": (c_uint64,),
    "request_wait": (c_uint64, c_int64),
    "request_cancel": (c_uint64,),
    "request_release": (c_uint64,),
    "request_send": (c_uint64, Span, POINTER(Tag), c_uint64, POINTER(c_uint64)),
    "request_recv": (c_uint64, c_uint64, Span, POINTER(Tag), POINTER(c_uint64)),
    "request_envelope": (c_uint64, POINTER(Envelope)),
    "engine_probe": (c_uint64, c_uint64, POINTER(Tag), c_int64, POINTER(Envelope)),
    "notification_take": (c_uint64, c_int64, POINTER(Notification)),
}


@functools.cache
def _declared() -> ctypes.CDLL:
    declared = _library.load()
    for name, arguments in SIGNATURES.items():
        getattr(declared, f"halyard_{name}").argtypes = arguments
    declared.halyard_last_error.restype = c_char_p
    return declared


def library() -> ctypes.CDLL:
    _library.load()  # for the interrupt check of a main thread that did not come first
    return _declared()
