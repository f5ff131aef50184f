"""Element types, as Halyard, DLPack and NumPy name them."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from halyard import _api
from halyard._arguments import choice
from halyard._errors import InvalidArgumentError


class Element(NamedTuple):
    name: str
    size: int


# DLPack's code, and the size in bytes.
DLPACK = {
    **{f"int{8 * size}": (0, size) for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": (1, size) for size in (1, 2, 4, 8)},
    **{f"float{8 * size}": (2, size) for size in (2, 4, 8)},
    "bfloat16": (4, 2),
    "complex64": (5, 8),
    "complex128": (5, 16),
    "bool": (6, 1),
    "float8_e4m3fn": (10, 1),
    "float8_e5m2": (12, 1),
}
_NAMED = {name: Element(name, size) for name, (_, size) in DLPACK.items()}
_FROM_DLPACK = {(code, 8 * size, 1): _NAMED[name] for name, (code, size) in DLPACK.items()}


def code(element: Element) -> int | None:
    """Returns the library's number of the type, or None for one that it can only move, as bytes."""
    return _api.TYPES.get(element.name.removesuffix("fn"))


def from_dlpack(kind: int, bits: int, lanes: int) -> Element | None:
    known = _FROM_DLPACK.get((kind, bits, lanes))
    if known or bits * lanes % 8:
        return known
    return Element(f"DLPack type {kind} of {lanes} x {bits} bits", bits * lanes // 8)


@functools.lru_cache(maxsize=64)
def from_numpy(dtype: "np.dtype[Any]") -> Element:
    return Element(str(dtype), dtype.itemsize)


def named(dtype: DTypeLike) -> Element:
    try:
        return choice("dtype", dtype if isinstance(dtype, str) else str(np.dtype(dtype)), _NAMED)
    except TypeError as error:
        raise InvalidArgumentError(f"dtype must be a name or a NumPy type, not {dtype!r}") from error
