"""Loads libhalyard, and with it Go's runtime. That waits for the first use, so that a program can fork before."""

import ctypes
import functools
from pathlib import Path

from halyard import _interrupt

NATIVE = Path(__file__).parent / "native"
LIBRARY = NATIVE / "libhalyard.so.1"


@functools.cache
def _open() -> ctypes.CDLL:
    return ctypes.CDLL(str(LIBRARY))


def load() -> ctypes.CDLL:
    library = _open()
    _interrupt.install(library)
    return library
