"""DLPack's capsules. Neither direction has a deleter in Python, which could run after the interpreter or swallow a Ctrl-C."""

import ctypes
from ctypes import POINTER, Structure, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from typing import Any

from numpy.typing import NDArray

from halyard import _backends

CPU, CUDA, CUDA_HOST, ROCM, ROCM_HOST, EXTENSION, CUDA_MANAGED = 1, 2, 3, 10, 11, 12, 13
HOSTS = (CPU, CUDA_HOST, ROCM_HOST)
GPUS = {CUDA: _backends.CUDA, CUDA_MANAGED: _backends.CUDA, ROCM: _backends.ROCM}

READ_ONLY = 1
IS_COPIED = 2
UNORDERED = -1  # as a stream: the consumer orders the work itself


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


_is_capsule = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def device_type_of(backend: str, is_managed: bool = False) -> int:
    """DLPack has no number for other vendors, and none for managed memory but CUDA's."""
    types = {_backends.CUDA: CUDA_MANAGED if is_managed else CUDA, _backends.ROCM: ROCM}
    return types.get(_backends.tensor_devices().get(backend, ""), EXTENSION)


def stream_number(native: int, device_type: int) -> int:
    """DLPack calls the default stream 1, but 0 on ROCm."""
    return native or int(device_type != ROCM)


def request(producer: Any, stream: int | None) -> object:
    """Returns a capsule. It is never marked as used, so its own destructor releases the memory."""
    options = {} if stream is None else {"stream": stream}
    try:
        return producer.__dlpack__(max_version=(1, 1), copy=False, **options)
    except TypeError:  # from before DLPack 1.0
        return producer.__dlpack__(**options)


def read(capsule: object) -> tuple[Tensor, int]:
    """Returns the tensor and its flags."""
    if _is_capsule(capsule, b"dltensor"):
        return Tensor.from_address(_pointer(capsule, b"dltensor")), 0
    if not _is_capsule(capsule, b"dltensor_versioned"):
        raise BufferError("__dlpack__ returned no unused DLPack capsule")
    versioned = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if versioned.major != 1:
        raise BufferError(f"the capsule is of DLPack {versioned.major}, not 1")
    return versioned.tensor, versioned.flags


def export(array: NDArray[Any], code: int, device: tuple[int, int], max_version: tuple[int, int] | None) -> object:
    """Has NumPy make a capsule, which never reads the memory, and corrects its type and device."""
    capsule = request(array, None) if max_version and max_version[0] >= 1 else array.__dlpack__()
    tensor, _ = read(capsule)
    tensor.code = code
    tensor.device_type, tensor.device_id = device
    return capsule


def is_contiguous(tensor: Tensor) -> bool:
    shape, dense = tensor.shape[: tensor.ndim], 1
    if not tensor.strides or 0 in shape:
        return True
    for length, stride in zip(reversed(shape), reversed(tensor.strides[: tensor.ndim]), strict=True):
        if length != 1 and stride != dense:
            return False
        dense *= length
    return True
