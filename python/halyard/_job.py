"""The job that a launcher has started, and groups of its ranks."""

import ctypes
from collections.abc import Iterable, Sequence
from typing import TypeVar

from numpy.typing import DTypeLike

from halyard import _api
from halyard._arguments import choice, instance, integer, limit, milliseconds, text, word
from halyard._comm import Communicator
from halyard._device import Device, device_name, refuse_if_lent
from halyard._errors import InvalidArgumentError
from halyard._handle import Handle, call
from halyard._symmetric import SymmetricMemory


class Group(Handle):
    """Ranks that know each other. It comes from a job, or from form."""

    _KIND = "group"
    _CLOSE = "halyard_group_close"
    _CLOSES_DESPITE_ERRORS = True

    rank: int
    size: int
    local_rank: int
    machine: int
    machines: int
    epoch: int

    def _read_info(self) -> None:
        info = self._describe("halyard_group_describe", _api.GroupInfo)
        self.rank, self.size = info.rank, info.ranks
        self.machine, self.machines = info.machine, info.machines
        self.local_rank, self.epoch = info.local_rank, info.epoch

    def previous_rank(self, rank: int) -> int | None:
        """Returns the number that a rank had before the latest shrink or grow, or None for a newcomer."""
        if integer("rank", rank) >= self.size:
            raise InvalidArgumentError(f"there is no rank {rank} among {self.size}")
        previous = ctypes.c_int32()
        call("halyard_group_previous_rank", self._handle, int(rank), previous)
        return None if previous.value < 0 else previous.value

    def form(self, name: str, ranks: Iterable[int], *, timeout: float | None = None) -> "Group":
        """Makes a group of the listed ranks, in that order. Only they call it, with the same name and list."""
        members, group = [integer("a rank", rank) for rank in ranks], Group()
        with group._making() as slot:
            listed = (ctypes.c_uint32 * len(members))(*members)
            call("halyard_group_form", self._handle, text("name", name), listed, len(members), milliseconds(timeout), slot)
            group._read_info()
        return group

    def communicator(self, device: Device, *, timeout: float | None = None) -> Communicator:
        """Makes a communicator of the group's ranks, each with its device. It is collective."""
        comm = Communicator(instance("device", device, Device))
        with comm._making() as slot:
            call("halyard_comm_create", self._handle, device._handle, milliseconds(timeout), slot)
            comm._read_info()
        return comm

    def symmetric(
        self,
        device: Device,
        shape: int | Sequence[int],
        dtype: DTypeLike = "uint8",
        *,
        channels: int = 8,
        multicast: str = "auto",
        timeout: float | None = None,
    ) -> SymmetricMemory:
        """Allocates equally much on all ranks, which must be on one machine, and maps each rank's into every other. It is collective."""
        options = _api.SymmemOptions()
        options.channels, options.multicast = integer("channels", channels), choice("multicast", multicast, _api.MULTICASTS)
        return SymmetricMemory(instance("device", device, Device), shape, dtype)._allocate(self._handle, options, timeout)

    def close(self) -> None:
        refuse_if_lent(self)
        super().close()


_Lent = TypeVar("_Lent", Device, Group, Communicator)


def _lend(lent: _Lent, handle: int) -> _Lent:
    lent._slot.value = handle
    lent._read_info()
    return lent


class Job(Handle):
    """This process as a rank. Its device, group and comm close with it."""

    _KIND = "job"
    _CLOSE = "halyard_job_close"
    _CLOSES_DESPITE_ERRORS = True

    def __init__(self) -> None:
        super().__init__()
        self.device = Device(self)
        self.group = Group(self)
        self.comm = Communicator(self.device, self)

    @property
    def rank(self) -> int:
        return self.group.rank

    @property
    def size(self) -> int:
        return self.group.size

    def _read_info(self) -> None:
        info = self._describe("halyard_job_describe", _api.JobInfo)
        _lend(self.device, info.device)
        if info.comm != self.comm._slot.value:
            replaced = self.group, self.comm
            self.group, self.comm = _lend(Group(self), info.group), _lend(Communicator(self.device, self), info.comm)
            for old in replaced:
                old._closed()

    def _change(self, name: str, *arguments: object) -> None:
        handle = self._handle
        try:
            call(name, handle, *arguments)
        finally:
            self._read_info()

    def rebuild(self, *, timeout: float | None = None) -> None:
        """Replaces group and comm after a failed collective. Every rank must be alive, and call it."""
        self._change("halyard_job_rebuild", milliseconds(timeout))

    def shrink(self, *, timeout: float | None = None) -> None:
        """Replaces group and comm with ones of the survivors, who must all call it."""
        self._change("halyard_job_shrink", milliseconds(timeout))

    def grow(self, size: int, *, timeout: float | None = None) -> None:
        """Waits for newcomers, who call init(join=True), and replaces group and comm with ones of that size."""
        self._change("halyard_job_grow", integer("size", size), milliseconds(timeout))

    def _abandon(self, cause: BaseException) -> None:
        self.comm._abandon(cause)

    def _closed(self) -> None:
        super()._closed()
        for lent in (self.comm, self.group, self.device):
            lent._closed()


def init(
    *,
    rank: int | None = None,
    size: int | None = None,
    name: str | None = None,
    address: str | None = None,
    secret: str | None = None,
    backend: str | None = None,
    device: int | str | None = None,
    transport: str | None = None,
    silence: float | None = None,
    watchdog: float | None = None,
    join: bool = False,
    timeout: float | None = 120,
) -> Job:
    """Joins the job, opens this rank's device and makes a communicator of all ranks.

    What is None comes from its HALYARD_ variable, and then from the launcher. If any rank fails, all do, and name it.
    """
    options = _api.JobOptions()
    if rank is not None or size is not None:
        if rank is None or size is None or not integer("rank", rank) < integer("size", size):
            raise InvalidArgumentError(f"rank and size go together, with the rank below the size; these are {rank} and {size}")
        options.rank, options.ranks = rank, size
    options.name, options.device = text("name", name), device_name(device)
    options.address, options.secret = text("address", address), text("secret", secret)
    options.backend, options.transport = word("backend", backend), word("transport", transport)
    options.silence_ms, options.watchdog_ms = limit(silence), limit(watchdog)
    options.join = bool(join)
    job = Job()
    with job._making() as slot:
        call("halyard_job_join", options, milliseconds(timeout), slot)
        job._read_info()
    return job
