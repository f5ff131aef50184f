"""Lets Python's signal handlers run while the main thread waits in the library."""

import ctypes
import threading
from collections.abc import Iterator

_Check = ctypes.CFUNCTYPE(ctypes.c_int)

_raised: list[BaseException] = []
_checks: list[object] = []  # the one that the library has a pointer to


def _run_handlers() -> Iterator[int]:
    # Python runs pending handlers as soon as a function starts, before any try in it. A generator resumes inside one.
    while True:
        try:
            while True:
                yield len(_raised)
        except GeneratorExit:
            raise
        except BaseException as error:
            _raised.append(error)


def install(library: ctypes.CDLL) -> None:
    """Does nothing on another thread than the main one, or the second time."""
    if _checks or threading.current_thread() is not threading.main_thread():
        return
    handlers = _run_handlers()
    next(handlers)
    _checks.append(_Check(handlers.__next__))
    library.halyard_thread_set_interrupt(_checks[0], None)


def raise_pending() -> None:
    """Raises what a signal handler raised during this thread's latest call, if anything."""
    if _raised and threading.current_thread() is threading.main_thread():
        error = _raised[0]
        _raised.clear()
        raise error
