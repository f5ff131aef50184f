"""The transfer engine: reads, writes and messages between processes that come and go, outside any job."""

import ctypes
import functools
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from halyard import _allocations, _api, _backends, _dlpack
from halyard._arguments import blob, choice, columns, instance, integer, limit, milliseconds, text, word
from halyard._device import Event, Fences, Stream
from halyard._errors import BY_STATUS, CancelledError, Error, FailedError, InvalidArgumentError, TimedOutError, TooSmallError
from halyard._handle import Handle, call, in_use, timed_out, wait
from halyard._memory import GPU, Array, Memory, borrow

_PIECE = np.dtype([(name, np.uint64) for name, *_ in _api.Piece._fields_])


class Pieces(NamedTuple):
    """Ranges of a local region, and equally long ones behind a key, in bytes. A scalar holds for all of them."""

    local: "Region"
    remote: bytes
    local_offsets: ArrayLike
    remote_offsets: ArrayLike
    lengths: ArrayLike


class Signal(NamedTuple):
    """Adds to the aligned 64-bit counter at that offset behind a key."""

    key: bytes
    offset: int
    add: int = 1


class Notification(NamedTuple):
    data: bytes
    sender: str
    sender_id: int


class Envelope(NamedTuple):
    sender_id: int
    nbytes: int
    tag: int | None


class PeerEvent(NamedTuple):
    """error is None for a peer that has connected, a ClosedError if both ends have closed it, and otherwise why it is lost."""

    id: int
    name: str
    error: Error | None


class Stats(NamedTuple):
    """Counts what this engine has posted, once it has finished."""

    transfers: int
    errors: int
    bytes_out: int
    bytes_in: int


def _key(key: bytes) -> _api.Key:
    encoded = blob("a key", key)
    if len(encoded) != ctypes.sizeof(_api.Key):
        raise InvalidArgumentError(f"a key has {ctypes.sizeof(_api.Key)} bytes, not {len(encoded)}")
    return _api.Key.from_buffer_copy(encoded)


def _fetch_key(name: str, *arguments: object) -> bytes:
    key = _api.Key()
    call(name, *arguments, key)
    return bytes(key)


def _fetch_stats(name: str, *arguments: object) -> Stats:
    stats = _api.Stats()
    call(name, *arguments, stats)
    return Stats(stats.transfers, stats.errors, stats.bytes_out, stats.bytes_in)


def _name(struct: ctypes.Structure, field: str) -> str:
    start = getattr(type(struct), field).offset
    return bytes(struct)[start : start + getattr(struct, f"{field}_length")].decode(errors="replace")


def _tag(tag: int | None, ignore: int = 0) -> _api.Tag | None:
    if tag is None and ignore:
        raise InvalidArgumentError("bits can be ignored only in a tag")
    return None if tag is None else _api.Tag(integer("tag", tag, 64), integer("ignore", ignore, 64))


def _envelope(envelope: _api.Envelope) -> Envelope:
    return Envelope(envelope.sender_id, envelope.length, envelope.tag if envelope.tagged else None)


def _optional(what: str, handle: Handle | None, kind: type[Handle]) -> int:
    return 0 if handle is None else instance(what, handle, kind)._handle


class _Use:
    """What the library needs for as long as it has a region or a request, even one that was dropped."""

    def __init__(self, user: "_Part") -> None:
        self.user = weakref.ref(user)
        self.slot = user._slot
        self.is_request = isinstance(user, Request)
        self.memory: Memory | None = None
        self.wrapper = ctypes.c_uint64()  # a buffer over another allocator's GPU memory

    def end(self) -> None:
        wrapper, self.wrapper = self.wrapper, ctypes.c_uint64()
        if wrapper.value:
            call("halyard_buffer_close", wrapper)
        self.memory = None


class _Part(Handle):
    """Closes with its engine."""

    def __init__(self, engine: "Engine") -> None:
        super().__init__(engine)
        self._engine = engine

    def _use(self) -> _Use:
        return self._engine._uses.setdefault(self._key, _Use(self))

    def _closed(self) -> None:
        super()._closed()
        self._engine._end_use(self._key)


class Engine(Handle):
    """Listens from the moment that it is made. Its regions, grants, peers and requests close with it.

    What is None comes from its HALYARD_ variable, or has the default. backend is that of other allocators' GPU memory.
    """

    _KIND = "engine"
    _CLOSE = "halyard_engine_destroy"

    def __init__(
        self,
        name: str = "",
        *,
        listen: str | None = None,
        advertise: str | None = None,
        secret: str | None = None,
        transport: str | None = None,
        socket_dir: str | None = None,
        nic: str | None = None,
        backend: str | None = None,
        connect_timeout: float | None = None,
        peer_timeout: float | None = None,
        close_timeout: float | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self._owner_of = functools.cache(lambda tensor_device: _backends.owner(tensor_device, backend))
        self._close_timeout = 5 if close_timeout is None else close_timeout
        self._fences = Fences()
        self._uses: dict[object, _Use] = {}
        self._reap_at = 0
        options, encoded = _api.EngineOptions(), blob("name", name)
        options.name, options.name_length = encoded, len(encoded)
        options.listen, options.advertise = text("listen", listen), text("advertise", advertise)
        options.secret, options.transport = text("secret", secret), word("transport", transport)
        options.socket_dir, options.nic = text("socket_dir", socket_dir), text("nic", nic)
        options.connect_timeout_ms, options.peer_timeout_ms = limit(connect_timeout), limit(peer_timeout)
        options.close_timeout_ms = limit(close_timeout)
        in_use[self._key] = self._uses
        with self._making() as slot:
            call("halyard_engine_create", options, slot)
            info = self._describe("halyard_engine_describe", _api.EngineInfo)
        self.address: str = info.address.decode()
        self.secret: str = info.secret.decode(errors="surrogateescape")

    def metadata(self) -> bytes:
        """Returns what others pass to add_peer, with the keys of the named regions. Keep it as you would a password."""
        length = ctypes.c_uint64(1024)
        while True:
            room = ctypes.create_string_buffer(length.value)
            try:
                call("halyard_engine_metadata", self._handle, room, len(room), length)
            except TooSmallError:
                continue
            return room.raw[: length.value]

    def stats(self, transport: str | None = None) -> Stats:
        return _fetch_stats("halyard_engine_stats", self._handle, word("transport", transport))

    def _fence(self, gpu: GPU) -> Stream:
        return self._fences.on(gpu.backend or self._owner_of(_dlpack.GPUS[gpu.device_type]), gpu.ordinal)

    def _borrow(self, use: _Use, data: Array, writable: bool, ordered: bool = False) -> Memory:
        """Waits for the producer's work on a GPU, unless the caller has ordered the use by an event."""
        _ = self._handle
        use.memory = borrow("data", data, writable, lambda _, gpu: _dlpack.UNORDERED if ordered else self._fence(gpu).native)
        if use.memory.gpu is not None and not ordered:
            self._fence(use.memory.gpu).wait()
        return use.memory

    def _span(self, use: _Use, memory: Memory) -> _api.Span:
        span = _allocations.span(memory)
        if memory.gpu is not None and memory.nbytes and span.buffer == _api.DEVICE_ADDRESS:
            device = self._fence(memory.gpu).device
            call("halyard_buffer_wrap", device._handle, _api.MEMORIES["device"], memory.address, memory.nbytes, use.wrapper)
            return _api.Span(use.wrapper.value, 0, memory.nbytes)
        return span

    def _end_use(self, key: object) -> None:
        use = self._uses.pop(key, None)
        if use is not None:
            use.end()

    def _reap(self) -> None:
        """Releases the requests that were dropped and have finished."""
        if len(self._uses) < self._reap_at:
            return
        library = _api.library()
        for key, use in list(self._uses.items()):
            if use.is_request and use.user() is None and library.halyard_request_poll(use.slot) != _api.PENDING:
                library.halyard_request_release(use.slot)
                self._end_use(key)
        self._reap_at = 2 * len(self._uses)

    def register(self, data: Array, access: str = "private", *, name: str = "") -> "Region":
        """Peers may do nothing to a "private" region without a grant; it may also be "read_only" or "read_write".

        The metadata lists the key of such a region under its name.
        """
        options, encoded = _api.RegionOptions(), blob("name", name)
        options.name, options.name_length = encoded, len(encoded)
        options.access = choice("access", access, _api.ACCESSES)
        region = Region(self)
        with region._making() as slot:
            memory = self._borrow(region._use(), data, options.access == _api.ACCESSES["read_write"])
            span = self._span(region._use(), memory)
            options.buffer = span.buffer if span.buffer > _api.DEVICE_ADDRESS else 0
            options.address, options.length = span.offset, span.length
            call("halyard_region_register", self._handle, options, slot)
        region.nbytes, region._is_writable = memory.nbytes, memory.writable
        return region

    def add_peer(self, metadata: bytes) -> "Peer":
        """Takes another engine's metadata. The peer connects at its first use, and again after a connection has broken."""
        encoded = blob("metadata", metadata)
        return Peer(self)._make("halyard_peer_add", self._handle, encoded, len(encoded))

    def dial(self, address: str, secret: str, *, timeout: float | None = None) -> "Peer":
        """Connects to the engine with that address and secret. The peer is lost with its connection."""
        return Peer(self)._make("halyard_peer_dial", self._handle, text("address", address), text("secret", secret), milliseconds(timeout))

    def find_peer(self, id: int) -> "Peer":
        """Returns the peer that an event, a notification or an envelope names, which may have connected by itself."""
        return Peer(self)._make("halyard_peer_find", self._handle, integer("id", id, 64))

    def notification(self, timeout: float | None = None) -> Notification:
        """Takes the oldest notification, from any peer."""
        taken = _api.Notification()
        taken.length = 1024
        while True:
            room = ctypes.create_string_buffer(taken.length)
            taken.data, taken.room = ctypes.addressof(room), len(room)
            try:
                wait("a notification", "halyard_notification_take", self._handle, timeout, taken)
            except TooSmallError:
                continue
            return Notification(room.raw[: taken.length], _name(taken, "sender"), taken.sender_id)

    def peer_event(self, timeout: float | None = None) -> PeerEvent:
        """Takes the oldest of the latest 4,096 events."""
        event = _api.PeerEvent()
        wait("a peer event", "halyard_peer_event_take", self._handle, timeout, event)
        error = BY_STATUS.get(event.status, FailedError)(event.reason.decode(errors="replace")) if event.status < 0 else None
        return PeerEvent(event.id, _name(event, "name"), error)

    def post_recv(self, data: Array, peer: "Peer | None" = None, *, tag: int | None = None, ignore: int = 0) -> "Receive":
        """Starts to receive a message no longer than data, from that peer or any. ignore has the tag's bits that may have any value."""
        request = Receive(self)
        with request._making() as slot:
            span = self._span(request._use(), self._borrow(request._use(), data, True))
            call("halyard_request_recv", self._handle, _optional("peer", peer, Peer), span, _tag(tag, ignore), slot)
        return request

    def recv(
        self, data: Array, peer: "Peer | None" = None, *, tag: int | None = None, ignore: int = 0, timeout: float | None = None
    ) -> Envelope:
        """Is post_recv and a wait. After TimedOutError it has consumed nothing."""
        milliseconds(timeout)
        with self.post_recv(data, peer, tag=tag, ignore=ignore) as request:
            request._finish(timeout)
            return request.envelope()

    def probe(self, peer: "Peer | None" = None, *, tag: int | None = None, ignore: int = 0, timeout: float | None = None) -> Envelope:
        """Describes the message that a receive would take, and leaves it."""
        found = _api.Envelope()
        if not call("halyard_engine_probe", self._handle, _optional("peer", peer, Peer), _tag(tag, ignore), milliseconds(timeout), found):
            raise timed_out("a message", timeout)
        return _envelope(found)

    def _closed(self) -> None:
        super()._closed()
        for key in list(self._uses):
            self._end_use(key)
        self._fences.close()


class Region(_Part):
    """Registered memory, which it keeps alive. Once close has returned, no peer touches that."""

    _KIND = "region"
    _CLOSE = "halyard_region_deregister"

    nbytes: int
    _is_writable: bool

    @property
    def key(self) -> bytes:
        """Names a region that is not private to peers. Send it by any means."""
        return _fetch_key("halyard_region_key", self._handle)

    def _check_writable(self) -> None:
        if not self._is_writable:
            raise InvalidArgumentError("the region's array is read-only, and would be written")

    def grant(self, peer: "Peer", offsets: ArrayLike, lengths: ArrayLike, access: str) -> "Grant":
        """Opens ranges to one peer, "read_only" or "read_write". The offsets of the grant's key count through them back to back."""
        rights = choice("access", access, {name: number for name, number in _api.ACCESSES.items() if name != "private"})
        if rights == _api.ACCESSES["read_write"]:
            self._check_writable()
        ranges = np.stack(columns(offsets=offsets, lengths=lengths), axis=1)
        to = instance("peer", peer, Peer)._handle
        return Grant(self._engine)._make("halyard_grant_create", self._handle, to, ranges.ctypes.data, len(ranges), rights)


class Grant(_Part):
    _KIND = "grant"
    _CLOSE = "halyard_grant_revoke"

    @property
    def key(self) -> bytes:
        return _fetch_key("halyard_grant_key", self._handle)

    def revoke(self, timeout: float | None = None) -> None:
        """Refuses the key at once, and returns when no transfer through it can touch the memory. If the time runs out: BusyError."""
        self._close(milliseconds(timeout))

    def close(self) -> None:
        """Revokes the grant, within the engine's close_timeout."""
        self.revoke(self._engine._close_timeout)


class Peer(_Part):
    """Another engine. Closing it cancels the requests that were made with it."""

    _KIND = "peer"
    _CLOSE = "halyard_peer_remove"

    def _info(self) -> _api.PeerInfo:
        return self._describe("halyard_peer_describe", _api.PeerInfo)

    @property
    def id(self) -> int:
        return int(self._info().id)

    @property
    def name(self) -> str:
        return _name(self._info(), "name")

    @property
    def transport(self) -> str | None:
        """Is None until the peer has connected."""
        return self._info().transport.decode() or None

    def stats(self) -> Stats:
        return _fetch_stats("halyard_peer_stats", self._handle)

    def connect(self, timeout: float | None = None) -> None:
        """Takes the delay of the first use, or its error, now."""
        wait("a connection", "halyard_peer_connect", self._handle, timeout)

    def key(self, name: str) -> bytes:
        """Returns the key of one of the peer's named regions."""
        encoded = blob("name", name)
        return _fetch_key("halyard_peer_key", self._handle, encoded, len(encoded))

    def route(self, local: Region, remote: bytes, *, timeout: float | None = None) -> str:
        """Says how bytes go between the region and the key, and why."""
        line = ctypes.create_string_buffer(1024)
        if not call(
            "halyard_peer_route",
            self._handle,
            instance("local", local, Region)._handle,
            _key(remote),
            milliseconds(timeout),
            line,
            len(line),
        ):
            raise timed_out("a connection", timeout)
        return line.value.decode(errors="replace")

    def prepare(self, operation: str, *pieces: Pieces) -> "Transfer":
        """Checks a "write" or a "read" that can be posted any number of times. Pieces move in any order."""
        number = choice("operation", operation, _api.OPERATIONS)
        keys = [_key(instance("pieces", some, Pieces).remote) for some in pieces]
        table = np.concatenate([np.empty(0, _PIECE), *(_tabulate(some, key, number) for some, key in zip(pieces, keys, strict=True))])
        transfer = Transfer(self._engine)
        transfer._use()
        return transfer._make("halyard_request_prepare", self._handle, number, table.ctypes.data, len(table))

    def write(
        self, *pieces: Pieces, notification: bytes | str | None = None, after: Event | None = None, timeout: float | None = None
    ) -> None:
        """Prepares, posts and waits. If that fails or is interrupted, it cancels the transfer; some bytes may have moved."""
        self._transfer("write", pieces, notification, after, timeout)

    def read(
        self, *pieces: Pieces, notification: bytes | str | None = None, after: Event | None = None, timeout: float | None = None
    ) -> None:
        self._transfer("read", pieces, notification, after, timeout)

    def notify(self, data: bytes | str, *, timeout: float | None = None) -> None:
        """Returns when the peer has the notification."""
        self._transfer("write", (), blob("data", data), None, timeout)

    def _transfer(
        self, operation: str, pieces: Sequence[Pieces], notification: bytes | str | None, after: Event | None, timeout: float | None
    ) -> None:
        milliseconds(timeout)
        with self.prepare(operation, *pieces) as transfer:
            transfer.post(notification, after=after).wait(timeout)

    def wait_value(self, region: Region, offset: int, value: int, *, timeout: float | None = None) -> None:
        """Waits until the peer's signals have raised the counter at that offset of a local region to at least the value."""
        counter = instance("region", region, Region)._handle, integer("offset", offset, 56)
        if not call("halyard_peer_wait_value", self._handle, *counter, integer("value", value, 64), milliseconds(timeout)):
            raise timed_out("a signal", timeout)

    def post_send(self, data: Array, *, tag: int | None = None, after: Event | None = None) -> "Request":
        """Starts a message, behind the event if there is one. Messages to one peer match in the order of sending."""
        request = Request(self._engine)
        with request._making() as slot:
            use = request._use()
            span = self._engine._span(use, self._engine._borrow(use, data, False, after is not None))
            call("halyard_request_send", self._handle, span, _tag(tag), _optional("after", after, Event), slot)
        return request

    def send(self, data: Array, *, tag: int | None = None, after: Event | None = None, timeout: float | None = None) -> None:
        """Is post_send and a wait. After TimedOutError the message may still have arrived."""
        milliseconds(timeout)
        with self.post_send(data, tag=tag, after=after) as request:
            request.wait(timeout)


def _tabulate(pieces: Pieces, key: _api.Key, operation: int) -> "np.ndarray[tuple[int], np.dtype[np.void]]":
    region = instance("the pieces' local", pieces.local, Region)
    if operation == _api.OPERATIONS["read"]:
        region._check_writable()
    local, remote, lengths = columns(local_offsets=pieces.local_offsets, remote_offsets=pieces.remote_offsets, lengths=pieces.lengths)
    table = np.empty(len(lengths), _PIECE)
    table["local"], table["remote"] = region._handle, ctypes.addressof(key)
    table["local_offset"], table["remote_offset"] = local, remote
    table["length"] = lengths
    return table


class Request(_Part):
    """Work in flight, which close cancels. One that is dropped goes on, and keeps its memory alive."""

    _KIND = "request"
    _CLOSE = "halyard_request_release"

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        engine._reap()

    def done(self) -> bool:
        """Raises the error of a request that has failed."""
        return call("halyard_request_poll", self._handle)

    def wait(self, timeout: float | None = None) -> None:
        """After TimedOutError or Ctrl-C the request goes on."""
        wait("the request", "halyard_request_wait", self._handle, timeout)

    def cancel(self) -> None:
        """Returns when local memory is touched no more. A wait then raises CancelledError, unless it was too late to stop."""
        call("halyard_request_cancel", self._handle)


class Receive(Request):
    def envelope(self) -> Envelope:
        """Describes the message that has matched."""
        matched = _api.Envelope()
        if not call("halyard_request_envelope", self._handle, matched):
            raise InvalidArgumentError("no message has matched the receive")
        return _envelope(matched)

    def _finish(self, timeout: float | None) -> None:
        try:
            self.wait(timeout)
        except TimedOutError as expired:
            self.cancel()
            try:
                self.wait()  # a message that matched at the last moment must not be lost
            except CancelledError:
                raise expired from None


class Transfer(Request):
    """A prepared read or write."""

    def post(self, notification: bytes | str | None = None, *, signal: Signal | None = None, after: Event | None = None) -> "Transfer":
        """Starts the transfer, behind the event if there is one. The notification and the signal follow all the data."""
        options, order = _api.PostOptions(), _api.Order()
        if notification is not None:
            encoded = blob("notification", notification)
            options.notification, options.notification_length = encoded, len(encoded)
        if signal is not None:
            order.signal_key = ctypes.pointer(_key(instance("signal", signal, Signal).key))
            order.signal_offset, order.signal_add = integer("the signal's offset", signal.offset, 56), integer("add", signal.add, 64)
        order.after = _optional("after", after, Event)
        call("halyard_request_post_ordered", self._handle, options, order)
        return self
