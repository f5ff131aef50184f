"""The library's buffers by address, and their release after the last view."""

import bisect
import operator
import threading
import weakref
from dataclasses import dataclass

from halyard import _api
from halyard._handle import Handle
from halyard._memory import Memory


@dataclass(eq=False)
class Allocation:
    """A range of one of the library's buffers. Every view of it holds this."""

    device: Handle
    address: int
    span: _api.Span
    owner: object = None


_adding = threading.RLock()  # held alone
_known: list[tuple[int, weakref.ref[Allocation]]] = []  # by address; replaced, never changed
_address = operator.itemgetter(0)


def add(allocation: Allocation) -> Allocation:
    global _known
    if allocation.span.length:
        with _adding:
            _known = sorted([*(old for old in _known if old[1]()), (allocation.address, weakref.ref(allocation))], key=_address)
    return allocation


def span(memory: Memory, device: Handle | None = None) -> _api.Span:
    """Names a buffer, of that device if there is one, where it can: only so does the library know that memory is pinned or shareable."""
    known = _known
    after = bisect.bisect_right(known, memory.address, key=_address)
    found = known[after - 1][1]() if after and memory.nbytes else None
    if found and device in (None, found.device) and memory.address + memory.nbytes <= found.address + found.span.length:
        return _api.Span(found.span.buffer, found.span.offset + memory.address - found.address, memory.nbytes)
    return _api.Span(_api.HOST_ADDRESS if memory.gpu is None else _api.DEVICE_ADDRESS, memory.address, memory.nbytes)


class _Owner:
    pass


class _Release(weakref.ref[_Owner]):
    """Is the argument of its callback, which is the library's own function: no Python runs as the last view goes."""

    _as_parameter_: int


_releases: dict[int, _Release] = {}


class Viewed(Handle):
    """Memory that close frees at once, or else when the last of its views is gone."""

    def __init__(self, parent: Handle | None = None) -> None:
        super().__init__(parent)
        self._owner: _Owner | None = _Owner()  # of its allocations

    def _drop_allocations(self) -> None:
        """Lets go of the references to the owner that are not views."""

    def close(self) -> None:
        self._drop_allocations()
        reference = self._owner and weakref.ref(self._owner)
        self._owner = None
        viewed = reference and reference()
        if viewed and not self.closed:
            for handle, old in list(_releases.items()):
                if old() is None:
                    _releases.pop(handle, None)
            release = _releases[self._handle] = _Release(viewed, getattr(_api.library(), self._CLOSE))
            release._as_parameter_ = self._handle
            self._closed()
        super().close()
