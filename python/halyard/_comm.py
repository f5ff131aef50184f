"""Communicators: collectives, batches of them, windows and posted messages."""

import abc
import ctypes
import numbers
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from halyard import _api, _elements, _interrupt
from halyard._arguments import MAX_LENGTH, choice, columns, integer, milliseconds, text
from halyard._device import Buffer, Device, Fences, Operands, Stream, refuse_if_lent, why_not
from halyard._errors import ClosedError, Error, InvalidArgumentError, NotSupportedError
from halyard._handle import Handle, call, failure, in_use, timed_out, wait
from halyard._memory import Array, Memory, check_same_type

_UNUSED = object()  # a side of a call that this rank does not have


class _Parts(NamedTuple):
    counts: ArrayLike | None = None
    offsets: ArrayLike | None = None


class _Request(NamedTuple):
    kind: str
    send: Array
    recv: Array
    peer: int = 0
    op: str | None = None
    factor: float | None = None
    send_parts: _Parts | None = None
    recv_parts: _Parts | None = None


def _parts(counts: ArrayLike | None, offsets: ArrayLike | None) -> _Parts | None:
    return None if counts is None and offsets is None else _Parts(counts, offsets)


class _Calls(abc.ABC):
    """All ranks make the same collectives in the same order. Counts and types come from the arrays."""

    rank: int
    size: int

    @abc.abstractmethod
    def _issue(self, request: _Request, stream: Stream | None, timeout: float | None) -> None: ...

    def _at_root(self, root: int, array: Array) -> Array:
        return array if integer("root", root) == self.rank else _UNUSED

    def all_reduce(
        self,
        send: Array,
        recv: Array = None,
        *,
        op: str = "sum",
        factor: float | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> None:
        """Works in place without recv. factor multiplies this rank's input to a sum."""
        self._issue(_Request("all_reduce", send, send if recv is None else recv, 0, op, factor), stream, timeout)

    def reduce(
        self,
        send: Array,
        recv: Array = None,
        *,
        root: int,
        op: str = "sum",
        factor: float | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> None:
        """Works in place without recv, which only the root uses."""
        self._issue(_Request("reduce", send, self._at_root(root, send if recv is None else recv), root, op, factor), stream, timeout)

    def reduce_scatter(
        self,
        send: Array,
        recv: Array,
        *,
        op: str = "sum",
        factor: float | None = None,
        counts: ArrayLike | None = None,
        offsets: ArrayLike | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> None:
        """counts and offsets give each rank's part of send, in elements."""
        parts = _parts(counts, offsets)
        self._issue(_Request("reduce_scatter_v" if parts else "reduce_scatter", send, recv, 0, op, factor, parts), stream, timeout)

    def broadcast(self, data: Array, *, root: int, stream: Stream | None = None, timeout: float | None = None) -> None:
        self._issue(_Request("broadcast", self._at_root(root, data), data, root), stream, timeout)

    def all_gather(
        self,
        send: Array,
        recv: Array,
        *,
        counts: ArrayLike | None = None,
        offsets: ArrayLike | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> None:
        """counts and offsets give each rank's part of recv, in elements."""
        parts = _parts(counts, offsets)
        self._issue(_Request("all_gather_v" if parts else "all_gather", send, recv, recv_parts=parts), stream, timeout)

    def gather(self, send: Array, recv: Array, *, root: int, stream: Stream | None = None, timeout: float | None = None) -> None:
        """Only the root uses recv."""
        self._issue(_Request("gather", send, self._at_root(root, recv), root), stream, timeout)

    def scatter(self, send: Array, recv: Array, *, root: int, stream: Stream | None = None, timeout: float | None = None) -> None:
        """Only the root uses send."""
        self._issue(_Request("scatter", self._at_root(root, send), recv, root), stream, timeout)

    def all_to_all(
        self,
        send: Array,
        recv: Array,
        *,
        send_counts: ArrayLike | None = None,
        recv_counts: ArrayLike | None = None,
        send_offsets: ArrayLike | None = None,
        recv_offsets: ArrayLike | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> None:
        """The counts and offsets give each rank's parts, in elements."""
        sent, received = _Parts(send_counts, send_offsets), _Parts(recv_counts, recv_offsets)
        if _parts(*sent) or _parts(*received):
            self._issue(_Request("all_to_all_v", send, recv, send_parts=sent, recv_parts=received), stream, timeout)
        else:
            self._issue(_Request("all_to_all", send, recv), stream, timeout)

    def send(self, data: Array, peer: int, *, stream: Stream | None = None, timeout: float | None = None) -> None:
        """Is ordered with the collectives, and may wait for its recv."""
        self._issue(_Request("send", data, _UNUSED, peer), stream, timeout)

    def recv(self, data: Array, peer: int, *, stream: Stream | None = None, timeout: float | None = None) -> None:
        self._issue(_Request("recv", _UNUSED, data, peer), stream, timeout)


class Batch(_Calls):
    """Records the calls within Communicator.batch."""

    def __init__(self, comm: "Communicator", stream: Stream | None) -> None:
        self.rank, self.size = comm.rank, comm.size
        self._comm = comm
        self._stream = stream
        self._operands: Operands | None = Operands(comm.device, comm._fences, stream)
        self._calls: list[_api.Call] = []
        self._parts: list[object] = []

    def _issue(self, request: _Request, stream: Stream | None = None, timeout: float | None = None) -> None:
        operands = self._operands
        if operands is None:
            raise ClosedError("the batch has ended")
        if stream is not None or timeout is not None:
            raise InvalidArgumentError("the stream and the timeout are those of the batch, not of a call in it")
        made = _api.Call()
        made.kind, made.peer = _api.KINDS[request.kind], integer("peer", request.peer)
        send = recv = None
        if request.recv is not _UNUSED:
            is_in_place, is_broadcast = request.send is request.recv, request.kind == "broadcast"
            name = "data" if is_broadcast else "send" if is_in_place else "recv"
            recv = operands.add(name, request.recv, not (is_broadcast and is_in_place))
            made.recv = operands.span(recv)
        if request.send is request.recv:
            made.send = made.recv
        elif request.send is not _UNUSED:
            send = operands.add("send", request.send)
            made.send = operands.span(send)
        if send and recv:
            check_same_type("send", send, "recv", recv)
        element = operands.memory[-1].element
        code = _elements.code(element)
        if request.op is not None:
            if code is None:
                raise NotSupportedError(f"{element.name} cannot be reduced")
            _set_operator(made, request.op, request.factor)
        made.type, scale = (_api.TYPES["uint8"], element.size) if code is None else (code, 1)
        if request.send_parts:
            made.send_parts = self._lay_out("send", request.send_parts, scale)
        if request.recv_parts:
            made.recv_parts = self._lay_out("recv", request.recv_parts, scale)
        self._calls.append(made)

    def _lay_out(self, side: str, parts: _Parts, scale: int) -> int:
        if parts.counts is None:
            raise InvalidArgumentError(f"the parts of {side} need counts")
        offsets = 0 if parts.offsets is None else parts.offsets
        _, counts, starts = columns(**{"the list of ranks": np.arange(self.size), "counts": parts.counts, "offsets": offsets})
        table = np.stack((np.cumsum(counts) - counts if parts.offsets is None else starts, counts), axis=1)
        if int(table.max()) * scale > MAX_LENGTH:
            raise InvalidArgumentError(f"the parts of {side} are beyond any memory")
        table *= np.uint64(scale)
        self._parts.append(table)
        return int(table.ctypes.data)

    def _run(self, timeout: float | None) -> None:
        operands, self._operands = self._operands, None
        assert operands is not None
        calls = self._calls[0] if len(self._calls) == 1 else (_api.Call * len(self._calls))(*self._calls)
        self._comm._run(operands, self._stream, timeout, "halyard_comm_run", calls, len(self._calls))


def _set_operator(made: _api.Call, op: str, factor: float | None) -> None:
    made.op = choice("op", op, _api.OPERATORS)
    if factor is not None:
        if made.op != _api.OPERATORS["sum"] or not isinstance(factor, numbers.Real):
            raise InvalidArgumentError(f"a factor is a number, and goes only with a sum; this is {factor!r} with {op!r}")
        made.op, made.factor = _api.PREMUL_SUM, float(factor)


class Message:
    """A posted send or receive. It keeps its array alive until it is done, even if it is dropped, and needs no close."""

    _UNDONE = -2

    def __init__(self, comm: "Communicator", memory: Memory) -> None:
        self._slot = ctypes.c_uint64()
        self._peer = ctypes.c_int32(self._UNDONE)  # the library stores it together with the result
        self._error: Error | None = None
        self._waiting = threading.RLock()  # held alone; the library gives the result only once
        self._posted = comm._posted
        self._key = object()
        self._posted[self] = None
        in_use[self._key] = memory

    def _release(self) -> None:
        in_use.pop(self._key, None)
        self._posted.pop(self, None)

    def _settle(self, timeout: float | None) -> bool:
        left, began = milliseconds(timeout), time.monotonic()
        if not self._waiting.acquire(timeout=left / 1000 if left >= 0 else -1):
            return False
        try:
            if self._peer.value == self._UNDONE and self._slot.value:
                self._ask(left if left <= 0 else max(left - int(1000 * (time.monotonic() - began)), 0))
            return self._peer.value != self._UNDONE
        finally:
            self._waiting.release()

    def _ask(self, left: int) -> None:
        statuses: list[int] = []
        try:
            # No signal handler runs between this call and the storing of its status.
            statuses += map(_api.library().halyard_message_wait, [self._slot], [left], [self._peer])
        finally:
            if self._peer.value != self._UNDONE:
                self._error = failure(statuses[0]) if statuses[0] < 0 else None
                self._release()
            _interrupt.raise_pending()
        if statuses[0] < 0 and self._error is None:
            raise failure(statuses[0])

    def done(self) -> bool:
        """Raises the error of a message that has failed."""
        is_done = self._settle(0)
        if is_done and self._error is not None:
            raise self._error
        return is_done

    def wait(self, timeout: float | None = None) -> int:
        """Returns the rank at the other end. After TimedOutError or Ctrl-C the message goes on."""
        if not self._settle(timeout):
            raise timed_out("the message", timeout)
        if self._error is not None:
            raise self._error
        return self._peer.value


class Window(Handle):
    """Memory that all ranks have registered, within which collectives work in place."""

    _KIND = "window"
    _CLOSE = "halyard_window_close"

    def drain(self, timeout: float | None = None) -> None:
        """Waits until no call made so far can touch the window, from any rank. It is for memory that is reused after a failure."""
        wait("the window to drain", "halyard_window_drain", self._handle, timeout)


class Communicator(_Calls, Handle):
    """Comes from a job, from Group.communicator or from split."""

    _KIND = "communicator"
    _CLOSE = "halyard_comm_close"
    _CLOSES_DESPITE_ERRORS = True

    library: str

    def __init__(self, device: Device, job: Handle | None = None) -> None:
        super().__init__(job)
        self.device = device
        self._fences = Fences()
        self._posted: dict[Message, None] = {}
        self._reap_at = 0

    def _read_info(self) -> None:
        info = self._describe("halyard_comm_describe", _api.CommInfo)
        self.rank, self.size = info.rank, info.ranks
        self.library = info.library.decode()

    def stats(self) -> dict[str, int]:
        """Counts the calls that this rank has made, and their bytes."""
        info = self._describe("halyard_comm_describe", _api.CommInfo)
        return {"calls": info.calls, "bytes": info.bytes}

    def why_not(self, capability: str) -> str | None:
        """Says why some rank's library lacks a capability, such as "bitwise", or returns None."""
        return why_not("halyard_comm_supports", self._handle, capability)

    def supports(self, capability: str) -> bool:
        return self.why_not(capability) is None

    def check(self) -> None:
        """Raises the error with which the communicator has failed, if it has."""
        call("halyard_comm_check", self._handle)

    def abort(self, reason: str = "aborted", *, rank: int | None = None) -> None:
        """Fails the communicator on all ranks. Their error names the given rank as at fault, or else this one."""
        call("halyard_comm_abort", self._handle, self.rank if rank is None else integer("rank", rank), text("reason", reason))

    def _issue(self, request: _Request, stream: Stream | None, timeout: float | None) -> None:
        batch = Batch(self, stream)
        batch._issue(request)
        batch._run(timeout)

    def _run(self, operands: Operands, stream: Stream | None, timeout: float | None, name: str, *arguments: object) -> None:
        handle = self._handle
        if stream is not None:
            stream._users.add(self)
        try:
            operands.run(name, (handle, *arguments), (milliseconds(timeout),), timeout)
        except BaseException:
            # A failed call's kernels may outlast it.
            if any(memory.gpu is not None for memory in operands.memory) and _api.library().halyard_comm_check(handle) < 0:
                in_use[self._key] = in_use.get(self._key), operands.memory
            raise

    @contextmanager
    def batch(self, *, stream: Stream | None = None, timeout: float | None = None) -> Iterator[Batch]:
        """Issues the calls of a with block together at its end, or none. Their sends and receives may depend on each other."""
        _ = self._handle
        batch = Batch(self, stream)
        try:
            yield batch
            batch._run(timeout)
        finally:
            batch._operands = None

    def barrier(self, *, stream: Stream | None = None, timeout: float | None = None) -> None:
        self._run(Operands(self.device, self._fences, stream), stream, timeout, "halyard_barrier")

    def post_send(self, data: Array, peer: int, *, tag: int = 0) -> Message:
        """Starts a send that progresses in the background. Messages with one sender and tag match in order."""
        return self._post("halyard_post_send", data, False, integer("peer", peer), tag)

    def post_recv(self, data: Array, peer: int | None = None, *, tag: int = 0) -> Message:
        """Starts to receive a message of as many bytes. Without a peer, it may come from any rank."""
        return self._post("halyard_post_recv", data, True, _api.ANY_RANK if peer is None else integer("peer", peer), tag)

    def _post(self, name: str, data: Array, writable: bool, peer: int, tag: int) -> Message:
        handle, tag = self._handle, integer("tag", tag, 32)
        operands = Operands(self.device, self._fences, None)
        memory = operands.add("data", data, writable)
        operands.await_producers(None)
        if len(self._posted) >= self._reap_at:
            self._reap()
        message = Message(self, memory)
        try:
            call(name, handle, operands.span(memory), peer, tag, message._slot)
        finally:
            if not message._slot.value:
                message._release()
        return message

    def _reap(self) -> None:
        """Takes the results that nobody has waited for."""
        for message in list(self._posted):
            message._settle(0)
        self._reap_at = 2 * len(self._posted)

    def split(self, color: int | None, key: int = 0, *, timeout: float | None = None) -> "Communicator | None":
        """Makes a communicator of the ranks that pass the same color, ordered by key and then by rank. Color None gives None."""
        part = Communicator(self.device)
        if not isinstance(key, numbers.Integral) or abs(key) >= 1 << 31:
            raise InvalidArgumentError(f"key must be an integer of 32 bits, not {key!r}")
        with part._making() as slot:
            call(
                "halyard_comm_split", self._handle, -1 if color is None else integer("color", color), int(key), milliseconds(timeout), slot
            )
            if not slot.value:
                return None
            part._read_info()
        return part

    def alloc(self, shape: int | Sequence[int], dtype: DTypeLike = "uint8") -> Buffer:
        """Allocates memory that can be made a window."""
        return Buffer(self.device, shape, dtype)._allocate("halyard_comm_alloc", self._handle)

    def window(self, data: Array, kind: str = "symmetric", *, timeout: float | None = None) -> Window:
        """Registers equally long parts of buffers from alloc on all ranks.

        In an "asymmetric" window, ranks may pass different offsets to one collective. A "local" one is not collective.
        """
        flags = choice("kind", kind, _api.WINDOWS)
        operands = Operands(self.device, self._fences, None)
        window, memory = Window(), operands.add("data", data, True)
        in_use[window._key] = memory
        span = operands.span(memory)
        with window._making() as slot:
            try:
                call("halyard_window_register", self._handle, span, flags, milliseconds(timeout), slot)
            except (InvalidArgumentError, NotSupportedError) as error:
                if flags != _api.WINDOWS["local"] and span.buffer in (_api.HOST_ADDRESS, _api.DEVICE_ADDRESS):
                    error.args = (f"{error.args[0]}; a window's data must come from comm.alloc", *error.args[1:])
                raise
        return window

    def _give_up(self, cause: BaseException) -> None:
        if not self.closed:
            self.abort(f"raised {cause!r}")

    def _abandon(self, cause: BaseException) -> None:
        self._reap()
        if self._posted:
            self._give_up(cause)

    def close(self) -> None:
        """Waits a while for this rank's calls and posted sends. After BusyError, abort it and close again."""
        refuse_if_lent(self)
        super().close()

    def _closed(self) -> None:
        super()._closed()
        self._reap()
        self._fences.close()
