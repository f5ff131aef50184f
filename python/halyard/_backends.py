"""Finds the backend of another library's tensor. Several vendors share a framework's name for a device."""

import ctypes
import functools
import os
from collections.abc import Callable

from halyard import _api
from halyard._arguments import word
from halyard._errors import Error, InvalidArgumentError, NotSupportedError
from halyard._handle import call

CUDA, ROCM = "cuda", "rocm"  # every other tensor device is a plug-in's


@functools.cache
def tensor_devices() -> dict[str, str]:
    """Says of each GPU backend what frameworks take its devices for."""
    count, info, found = ctypes.c_uint32(), _api.BackendInfo(), {}
    call("halyard_backend_count", count)
    for index in range(count.value):
        call("halyard_backend_describe", index, info)
        found[info.name.decode()] = info.tensor_device.decode()
    del found["host"]
    return found


def device_count(backend: str | None = None) -> int:
    """Without a backend it takes HALYARD_BACKEND, else the first that has a GPU, else "host"."""
    count = ctypes.c_uint32()
    call("halyard_device_count", word("backend", backend), count)
    return count.value


def owner(tensor_device: str, named: str | None = None, is_it: Callable[[str], bool] = lambda _: True) -> str:
    """Takes the backend that is named, here or in HALYARD_BACKEND, else the only one with such devices. is_it decides among several."""
    known = tensor_devices()
    is_unclaimed = tensor_device not in (CUDA, ROCM, *known.values())
    candidates = [backend for backend, its in known.items() if its == ("" if is_unclaimed else tensor_device)]
    named = (named or "").strip() or os.environ.get("HALYARD_BACKEND", "").strip()
    if named:
        device_count(named)  # refuses a name that is unknown
        backend = named.partition(":")[0].strip(" \t\r\n\ufeff").lower()
        if backend in candidates or (is_unclaimed and backend in known):
            return backend
        raise NotSupportedError(f"the memory is on a {tensor_device} device, but the backend (HALYARD_BACKEND) is {backend}")
    present, reasons = [], []
    for backend in candidates:
        try:
            device_count(backend)
            present.append(backend)
        except Error as error:
            reasons.append(f"{backend}: {error}")
    if not present:
        remedy = ["HALYARD_BACKEND can name one"] if is_unclaimed else []
        raise NotSupportedError(f"no backend serves {tensor_device} devices ({'; '.join(remedy + reasons)})")
    fitting = present if len(present) == 1 else [backend for backend in present if is_it(backend)]
    if len(fitting) != 1:
        raise InvalidArgumentError(f"a {tensor_device} device may be of {' or '.join(present)} here; name the backend in HALYARD_BACKEND")
    return fitting[0]
