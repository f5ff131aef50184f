"""What only the vendor's build of PyTorch, or its plug-in, knows of an accelerator."""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path

import torch

from halyard import Error, NotSupportedError, _backends, open_device
from halyard.pytorch import _rendezvous


@functools.cache
def loaded_libraries() -> frozenset[Path]:
    """Returns those of the first call, which must come before Halyard loads a vendor's."""
    mappings = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines())
    return frozenset(Path(fields[5]) for fields in mappings if len(fields) == 6 and ".so" in fields[5])


def backend_of(device: torch.device) -> tuple[str, str]:
    """Returns the backend of PyTorch's device, or else why it has none."""
    tensor_device = _backends.ROCM if device.type == "cuda" and torch.version.hip else device.type
    try:
        backend = _backends.owner(tensor_device, is_it=lambda backend: _has_the_card(backend, device))
        _refuse_a_second_runtime(backend)
    except Error as error:
        return "", str(error)
    return backend, ""


def _has_the_card(backend: str, device: torch.device) -> bool:
    with contextlib.suppress(Error, AttributeError), open_device(backend, device.index) as ours:
        card = torch.get_device_module(device).get_device_properties(device.index)
        return ours.info.bus_id.startswith(f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.")
    return False


def _refuse_a_second_runtime(backend: str) -> None:
    """The search takes the copy that is loaded, but a variable outranks it. Another copy knows none of PyTorch's streams."""
    variable = f"HALYARD_{backend.upper()}_LIBRARY"
    named = _rendezvous.variable(variable)
    if os.sep not in named:
        return
    stem = Path(named).name.partition(".so")[0]
    copies = [path for path in loaded_libraries() if path.name.partition(".so")[0] == stem]
    if copies and Path(named).resolve() not in copies:
        raise NotSupportedError(f"{variable} names {named}, but PyTorch uses {copies[0]}; unset the variable")


@functools.cache
def stream_reader(device: torch.device, _stream_id: int) -> Callable[[], int]:
    """Returns a function that gives the vendor's handle of the current stream. It runs no Python code, and so no signal handler."""
    stream, attribute = torch.get_device_module(device).current_stream(device), f"{device.type}_stream"
    if not hasattr(stream, attribute):
        stream, attribute = torch.accelerator.current_stream(device), "native_handle"  # from 2.11, where the vendor has added it
    return functools.partial(getattr, stream, attribute)


def is_capturing(device: torch.device) -> bool:
    return bool(getattr(torch.get_device_module(device), "is_current_stream_capturing", lambda: False)())
