"""Makes the backend of a process group."""

import atexit
import functools
import sys
from types import ModuleType
from typing import Any

import torch

from halyard import Error, InvalidArgumentError, _interrupt, _library, device_count
from halyard.pytorch import _build, _rendezvous, _vendor

_default_job: Any = None


def create(options: Any) -> Any:
    """The default group is a job. Other groups are parts of it, or jobs of their own under another default backend."""
    global _default_job
    extension = _extension()
    _library.load()
    _vendor.loaded_libraries()
    _check_backend_name()
    settings = options.timeout, _has_accelerator(), _is_wait_blocking()
    members = options.global_ranks_in_group
    if members and _default_job is not None and _default_job.is_open:
        return extension.form_backend(_default_job, options.group_id, members, *settings)
    with _rendezvous.meet(options.store, options.group_rank, options.group_size, options.timeout) as plan:
        job = extension.Job(
            options.group_rank, options.group_size, plan.name, plan.address, plan.secret, _setting("HALYARD_TRANSPORT"), options.timeout
        )
    if not members:
        _default_job = job
    return extension.job_backend(job, *settings)


@functools.cache
def _extension() -> ModuleType:
    extension = _build.load()
    extension.set_helpers(_interrupt.raise_pending, _vendor.backend_of, _vendor.stream_reader, _vendor.is_capturing)
    # After an uncaught exception, work in flight is given no time.
    atexit.register(lambda: extension.close_all(hasattr(sys, "last_value")))
    return extension


def _setting(name: str) -> str:
    return _rendezvous.variable(name).lower()


def _check_backend_name() -> None:
    """A backend's other faults are for the first call on its device to report."""
    if _setting("HALYARD_BACKEND"):
        try:
            device_count()
        except Error as error:
            if isinstance(error, InvalidArgumentError):
                raise


def _has_accelerator() -> bool:
    return _setting("HALYARD_BACKEND").partition(":")[0] not in ("host", "cpu") and torch.accelerator.is_available()


def _is_wait_blocking() -> bool:
    value = _setting("HALYARD_BLOCKING_WAIT")
    if value not in ("", "1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError(f"HALYARD_BLOCKING_WAIT is {value!r}, and must be 1 or 0")
    return value not in ("0", "false", "no", "off")
