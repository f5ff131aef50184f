"""Calls into the library, and the life of the objects that it makes."""

import ctypes
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, ClassVar, NoReturn, TypeVar

from halyard import _api, _interrupt
from halyard._arguments import milliseconds
from halyard._errors import BY_STATUS, BusyError, ClosedError, Error, FailedError, ForkedError, StaleHandleError, TimedOutError

_Handle = TypeVar("_Handle", bound="Handle")
_Info = TypeVar("_Info", bound=_api.Sized)

# What the library may still touch, by owner. It outlives a dropped owner and, as the library's threads do, the interpreter.
in_use: dict[object, object] = {}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(in_use))


def failure(status: int) -> Error:
    """Describes this thread's latest error."""
    library = _api.library()
    rank = library.halyard_last_error_rank()
    return BY_STATUS.get(status, FailedError)(library.halyard_last_error().decode(errors="replace"), None if rank < 0 else rank)


def call(name: str, *arguments: object) -> bool:
    """Returns False for HALYARD_PENDING."""
    function = getattr(_api.library(), name)
    try:
        status: int = function(*arguments)
    finally:
        _interrupt.raise_pending()
    if status < 0:
        raise failure(status)
    return status == _api.OK


def timed_out(what: str, timeout: float | None) -> TimedOutError:
    return TimedOutError(f"timed out after {timeout} s of waiting for {what}")


def wait(what: str, name: str, handle: int, timeout: float | None, *arguments: object) -> None:
    if not call(name, handle, milliseconds(timeout), *arguments):
        raise timed_out(what, timeout)


class _Quiet:
    kind: str
    process: int


class _Unclosed(_Quiet):
    """Warns as its handle is dropped. A closed handle has no finalizer, since Python swallows a Ctrl-C that arrives in one."""

    def __del__(self, warn: Any = warnings.warn, getpid: Any = os.getpid) -> None:
        if self.process == getpid():
            warn(f"a Halyard {self.kind} was not closed", ResourceWarning)


class Handle:
    """An object of the library's. Only close releases it, or the close of the parent that it goes with."""

    _KIND: ClassVar[str]
    _CLOSE: ClassVar[str]
    # The library forgets such an object even if closing it reports an error other than BusyError.
    _CLOSES_DESPITE_ERRORS: ClassVar[bool] = False

    def __init__(self, parent: "Handle | None" = None) -> None:
        self._slot = ctypes.c_uint64()
        self._parent = parent
        self._process = os.getpid()
        self._key = object()
        self._warning = _Quiet()
        self._warning.kind, self._warning.process = self._KIND, self._process

    @contextmanager
    def _making(self) -> Iterator[ctypes.c_uint64]:
        """Gives the place for the handle, and closes what was made if a signal handler raises meanwhile."""
        try:
            yield self._slot
            if self._parent is None and self._slot.value:
                self._warning.__class__ = _Unclosed
        except BaseException as error:
            self.__exit__(type(error), error, None)
            if self.closed:
                self._closed()
            raise

    def _make(self: _Handle, name: str, *arguments: object) -> _Handle:
        with self._making() as slot:
            call(name, *arguments, slot)
        return self

    def _describe(self, name: str, kind: type[_Info]) -> _Info:
        info = kind()
        call(name, self._handle, info)
        return info

    @property
    def _handle(self) -> int:
        if self.closed:
            raise ClosedError(f"the {self._KIND} is closed")
        return self._slot.value

    @property
    def closed(self) -> bool:
        return not self._slot.value or (self._parent is not None and self._parent.closed)

    def close(self) -> None:
        """May be called again, and must be after BusyError. In a forked child it does nothing."""
        self._close()

    def _close(self, *arguments: object) -> None:
        if self.closed:
            return
        try:
            call(self._CLOSE, self._slot.value, *arguments)
        except ForkedError:
            return
        except StaleHandleError:
            pass  # another thread, or a close that was interrupted, came first
        except BusyError:
            raise
        except Error:
            if self._CLOSES_DESPITE_ERRORS:
                self._closed()
            raise
        self._closed()

    def _closed(self) -> None:
        self._slot.value = 0
        self._warning.__class__ = _Quiet
        in_use.pop(self._key, None)

    def _abandon(self, cause: BaseException) -> None:
        """Ends the work that close would wait for in vain."""

    def __enter__(self: _Handle) -> _Handle:
        _ = self._handle
        return self

    def __exit__(self, kind: type[BaseException] | None, cause: BaseException | None, traceback: TracebackType | None) -> None:
        if cause is None or self._process != os.getpid():
            return self.close()
        try:
            if not self.closed:
                self._abandon(cause)
            self.close()
        except Error as error:  # which must not replace a KeyboardInterrupt, say
            warnings.warn(f"closing the {self._KIND} after {cause!r}: {error}", RuntimeWarning, stacklevel=2)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a Halyard {self._KIND} cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"<halyard.{type(self).__name__}{', closed' if self.closed else ''}>"
