"""Lets Python's signal handlers run while the main thread waits in the library."""

import ctypes
import itertools
import threading
from collections.abc import Iterator
from typing import Any

_Callback = ctypes.CFUNCTYPE(ctypes.c_int)

_raised: list[BaseException] = []


def _run_handlers(raised: list[BaseException]) -> Iterator[int]:
    # Python runs pending handlers as soon as a function starts, before any try in it. A generator resumes inside one.
    try:
        try:
            while True:
                yield len(raised)
        except BaseException:  # Python 3.10 runs the next pending handler on entering this
            raise
    except GeneratorExit:
        raise
    except BaseException as error:
        raised += (error,)  # a call or a loop here would run the next pending handler, outside the try


class _Check:
    """Serves until a handler raises, and interrupts every wait from then on."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        self.handlers: Any = _run_handlers(_raised)
        self.callback = _Callback(itertools.chain(self.handlers, itertools.repeat(1)).__next__)
        next(self.handlers)


_checks: list[_Check] = []  # the library has the last; the others were running a handler when that called the library


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def install(library: ctypes.CDLL) -> None:
    """Does nothing on another thread than the main one, or if its check is ready."""
    if (_checks and _checks[-1].handlers.gi_frame and not _checks[-1].handlers.gi_running) or not _is_main_thread():
        return
    check = _Check(library)
    try:
        library.halyard_thread_set_interrupt(check.callback, None)
    finally:
        _checks.append(check)
    _checks[:-1] = [old for old in _checks[:-1] if old.handlers.gi_running]


def raise_pending() -> None:
    """Raises what a signal handler raised during this thread's latest call, if anything."""
    if _raised and _is_main_thread():
        try:
            raise _raised.pop()
        finally:
            install(_checks[-1].library)
            raise_pending()
