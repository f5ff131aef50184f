"""Checks what goes to the library, since ctypes would cut a number or a string short without a word."""

import math
import numbers
import operator
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from halyard._errors import InvalidArgumentError

_T = TypeVar("_T")

FOREVER = -1
MAX_LENGTH = 1 << 56
_CENTURY = 100 * 365 * 24 * 3600


def milliseconds(seconds: float | None) -> int:
    if seconds is None:
        return FOREVER
    if not isinstance(seconds, (float, int, numbers.Real)) or not seconds >= 0:
        raise InvalidArgumentError(f"a timeout is None or a number of seconds from 0 on, not {seconds!r}")
    return math.ceil(min(float(seconds), _CENTURY) * 1000)


def limit(seconds: float | None) -> int:
    """Is milliseconds for an option, in which 0 stands for the default."""
    return 0 if seconds is None else max(milliseconds(seconds), 1)


def integer(what: str, value: int, bits: int = 31) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = -1
    if not 0 <= number < 1 << bits:
        raise InvalidArgumentError(f"{what} must be an integer from 0 to 2**{bits} - 1, not {value!r}")
    return number


def instance(what: str, value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise InvalidArgumentError(f"{what} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def text(what: str, value: str | None) -> bytes | None:
    if value is None:
        return None
    if "\0" in instance(what, value, str):
        raise InvalidArgumentError(f"{what} has a zero character")
    return value.encode(errors="surrogateescape")


def word(what: str, value: str | None) -> bytes | None:
    """Is text for an option that the library reads."""
    encoded = text(what, value)
    return encoded and encoded.strip().lower()


def choice(what: str, value: str, choices: Mapping[str, _T]) -> _T:
    try:
        return choices[instance(what, value, str).strip().lower()]
    except KeyError:
        raise InvalidArgumentError(f"{what} is {value!r}, and must be one of: {', '.join(choices)}") from None


def blob(what: str, value: Any) -> bytes:
    try:
        return value.encode() if isinstance(value, str) else memoryview(value).tobytes()
    except TypeError:
        raise InvalidArgumentError(f"{what} must be bytes or a string, not {type(value).__name__}") from None


def columns(**named: ArrayLike) -> list[NDArray[np.uint64]]:
    """Returns flat arrays of one length. Scalars are repeated, and nothing else is."""
    arrays = {what: _naturals(what, value) for what, value in named.items()}
    shapes = {what: array.shape for what, array in arrays.items() if array.ndim}
    if len(set(shapes.values())) > 1:
        raise InvalidArgumentError("the arrays differ in shape: " + ", ".join(f"{what} is {shape}" for what, shape in shapes.items()))
    return [array.ravel() for array in np.broadcast_arrays(*arrays.values())]


def _naturals(what: str, value: ArrayLike) -> NDArray[np.uint64]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{what} is not an array: {error}") from error
    if array.size:
        if array.dtype.kind not in "iu":
            raise InvalidArgumentError(f"{what} must be integers, not {array.dtype}")
        if int(array.min()) < 0:
            raise InvalidArgumentError(f"{what} has the negative number {array.min()}")
        if int(array.max()) > MAX_LENGTH:
            raise InvalidArgumentError(f"{what} has {array.max()}, which is beyond any memory")
    return array.astype(np.uint64, copy=False)
