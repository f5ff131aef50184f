"""The torch.distributed backend "halyard". PyTorch calls register as it is imported, through an entry point."""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

NAME = "halyard"


def register() -> None:
    """Makes the backend known. It loads and builds nothing until a process group needs it."""
    import torch
    import torch.distributed as dist

    if not dist.is_available() or NAME in dist.Backend.backend_list:
        return
    defaults = dict(dist.Backend.default_device_backend_map)
    # Vendors' builds of PyTorch call their device "cuda", or plug it in as "privateuseone", a name that outlasts its renaming.
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda", "privateuseone"])
    # That has also made it the default of devices that have none yet, which is their vendor's place.
    dist.Backend.default_device_backend_map.clear()
    dist.Backend.default_device_backend_map.update(defaults)
    if torch.__version__ < "2.14":
        dist.monitored_barrier = dist.distributed_c10d.monitored_barrier = _for_halyard_too(dist.monitored_barrier)


def _create(options: Any, _backend_options: object) -> Any:
    from halyard.pytorch import _group

    return _group.create(options)


def _for_halyard_too(monitored_barrier: Callable[..., None]) -> Any:
    """Older releases refuse the monitored barrier to every backend that is not called "gloo"."""
    import torch.distributed as dist

    @functools.wraps(monitored_barrier)
    def barrier(group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False) -> None:
        if group == dist.GroupMember.NON_GROUP_MEMBER or NAME not in dist.get_backend(group):
            return monitored_barrier(group, timeout, wait_all_ranks)
        if timeout is None:
            timeout = dist.constants.default_pg_timeout
        elif not isinstance(timeout, timedelta):
            timeout = timedelta(seconds=timeout)
        group = group or dist.GroupMember.WORLD
        group.monitored_barrier(timeout, wait_all_ranks=wait_all_ranks)

    return barrier
