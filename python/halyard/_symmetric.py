"""Symmetric memory: every rank's buffer mapped into every rank, with signals and a barrier."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from halyard import _api
from halyard._allocations import Viewed
from halyard._arguments import instance, integer, milliseconds, text
from halyard._device import Buffer, Device, Stream
from halyard._handle import call, timed_out, wait


class SymmetricMemory(Viewed):
    """Comes from Group.symmetric. local is this rank's buffer, and peers has each rank's. They close with it."""

    _KIND = "symmetric memory"
    _CLOSE = "halyard_symmem_close"

    def __init__(self, device: Device, shape: int | Sequence[int], dtype: DTypeLike) -> None:
        super().__init__()
        self.peers: tuple[Buffer, ...] = ()
        self.local = Buffer(device, shape, dtype, self)

    def _allocate(self, group: int, options: _api.SymmemOptions, timeout: float | None) -> "SymmetricMemory":
        local = self.local
        with self._making() as slot:
            call("halyard_symmem_alloc", group, local.device._handle, local.nbytes, options, milliseconds(timeout), slot)
            info = self._describe("halyard_symmem_describe", _api.SymmemInfo)
            local._cover(info.local, self._owner)
            self.peers = tuple(
                local if rank == info.rank else Buffer(local.device, local.shape, local.dtype, self) for rank in range(info.ranks)
            )
            for rank, peer in enumerate(self.peers):
                if peer is not local:
                    span = _api.Span()
                    call("halyard_symmem_peer", slot, rank, span)
                    peer._cover(span, self._owner)
        return self

    def _run(self, name: str, arguments: tuple[int, ...], stream: Stream | None, *timeout: int) -> bool:
        if stream is None:
            return call(name, self._handle, *arguments, 0, *timeout)
        instance("stream", stream, Stream)._users.add(self)
        stream._enqueue([self.local._memory()._replace(nbytes=0)], name, self._handle, *arguments, stream._handle, *timeout)
        return True

    def signal(self, peer: int, channel: int = 0, add: int = 1, *, stream: Stream | None = None) -> None:
        """Adds to the counter that the peer keeps for this rank. Whoever sees the sum also sees the earlier writes."""
        self._run("halyard_symmem_signal", (integer("peer", peer), integer("channel", channel), integer("add", add, 64)), stream)

    def wait(self, peer: int, total: int, channel: int = 0, *, stream: Stream | None = None, timeout: float | None = None) -> None:
        """Waits until the peer's signals on the channel add up to the total."""
        arguments = integer("peer", peer), integer("channel", channel), integer("total", total, 64)
        if not self._run("halyard_symmem_wait", arguments, stream, milliseconds(timeout)):
            raise timed_out(f"a signal from rank {peer}", timeout)

    def barrier(self, *, stream: Stream | None = None, timeout: float | None = None) -> None:
        self._run("halyard_symmem_barrier", (), stream, milliseconds(timeout))

    def check(self) -> None:
        """Raises the error with which the memory has failed, if it has."""
        call("halyard_symmem_check", self._handle)

    def abort(self, reason: str = "aborted") -> None:
        call("halyard_symmem_abort", self._handle, text("reason", reason))

    def drain(self, timeout: float | None = None) -> None:
        """Ends this rank's use of the others' memory, and waits until none of them can write to its own."""
        wait("the other ranks to drain", "halyard_symmem_drain", self._handle, timeout)

    def _give_up(self, cause: BaseException) -> None:
        if not self.closed:
            self.abort(f"raised {cause!r}")

    def _drop_allocations(self) -> None:
        for buffer in (self.local, *self.peers):
            buffer._allocation = None
