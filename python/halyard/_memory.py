"""Finds the memory of anything that has DLPack or the buffer protocol."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from halyard import _backends, _dlpack, _elements
from halyard._errors import InvalidArgumentError, NotSupportedError

Array: TypeAlias = Any
"""Anything that has DLPack or the buffer protocol."""


class GPU(NamedTuple):
    """Only a Halyard buffer tells its backend."""

    ordinal: int
    device_type: int
    backend: str | None = None

    def may_be_of(self, backend: str) -> bool:
        if self.backend is not None:
            return self.backend == backend
        return _dlpack.GPUS[self.device_type] == _backends.tensor_devices()[backend]


class Memory(NamedTuple):
    """It stays in place for as long as this lives."""

    address: int
    nbytes: int
    element: _elements.Element
    gpu: GPU | None
    writable: bool
    source: object


def borrow(what: str, array: Array, writable: bool, stream_on: Callable[[str, GPU], int]) -> Memory:
    """stream_on(what, gpu) gives the vendor's handle of the stream that the producer is to order its work before."""
    if not isinstance(array, np.ndarray):
        if hasattr(array, "__dlpack__"):
            return _from_dlpack(what, array, writable, stream_on)
        try:
            array = np.asarray(memoryview(array))
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InvalidArgumentError(f"{what} needs DLPack or the buffer protocol: {error}") from None
    if array.dtype.hasobject:
        raise InvalidArgumentError(f"{what} holds Python objects")
    if not array.dtype.isnative:
        raise InvalidArgumentError(f"{what} is byte-swapped ({array.dtype.str})")
    flags = array.flags
    _check(what, flags.c_contiguous, writable and not flags.writeable)
    return Memory(array.ctypes.data, array.nbytes, _elements.from_numpy(array.dtype), None, flags.writeable, array)


def _check(what: str, is_contiguous: bool, is_protected: bool) -> None:
    if not is_contiguous:
        raise InvalidArgumentError(f"{what} is not contiguous in row-major order")
    if is_protected:
        raise InvalidArgumentError(f"{what} is read-only, and would be written")


def _gpu_of(what: str, array: Array) -> GPU | None:
    if hasattr(array, "_halyard_gpu"):
        own: GPU | None = array._halyard_gpu
        return own
    remedy = "use a view of a buffer from Device.alloc and pass the buffer, or use the PyTorch backend"
    try:
        device_type, index = array.__dlpack_device__()
    except ValueError as error:  # as from PyTorch, for a plug-in's device
        raise NotSupportedError(f"{what} does not tell its device ({error}); {remedy}") from error
    if device_type in _dlpack.HOSTS:
        return None
    if device_type == _dlpack.EXTENSION:
        raise NotSupportedError(f"{what} is on an extension device, for which DLPack gives no vendor and orders no stream; {remedy}")
    if device_type not in _dlpack.GPUS:
        raise NotSupportedError(f"{what} is on a device of DLPack type {int(device_type)}, which no backend serves")
    return GPU(int(index), int(device_type))


def _from_dlpack(what: str, array: Array, writable: bool, stream_on: Callable[[str, GPU], int]) -> Memory:
    gpu = _gpu_of(what, array)
    stream = None if gpu is None else _dlpack.stream_number(stream_on(what, gpu), gpu.device_type)
    try:
        capsule = _dlpack.request(array, stream)
        tensor, flags = _dlpack.read(capsule)
    except BufferError as error:
        raise InvalidArgumentError(f"{what} cannot be shared through DLPack: {error}") from error
    if flags & _dlpack.IS_COPIED:
        raise InvalidArgumentError(f"{what} gave a copy of its memory through DLPack")
    is_writable = not flags & _dlpack.READ_ONLY
    _check(what, _dlpack.is_contiguous(tensor), writable and not is_writable)
    element = _elements.from_dlpack(tensor.code, tensor.bits, tensor.lanes)
    if element is None:
        raise NotSupportedError(f"{what} has elements of {tensor.bits * tensor.lanes} bits; view it as uint8")
    nbytes = math.prod(tensor.shape[: tensor.ndim]) * element.size
    return Memory((tensor.data or 0) + tensor.byte_offset, nbytes, element, gpu, is_writable, capsule)


def check_same_type(first: str, one: Memory, second: str, other: Memory) -> None:
    if one.element != other.element:
        raise InvalidArgumentError(f"{first} is of {one.element.name}, but {second} is of {other.element.name}")
