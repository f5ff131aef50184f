"""Has the ranks agree on a job's name, address and secret through PyTorch's store."""

import contextlib
import json
import os
import secrets
import socket
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist


@dataclass
class Plan:
    name: str
    address: str = ""
    secret: str = ""
    failure: str = ""


@contextlib.contextmanager
def meet(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Iterator[Plan]:
    """Join the job within the block, which keeps its port reserved.

    A store may outlive a job, and be used for the next. So each key is deleted once it is read, and
    rank 0 answers under a key that only the asker can have chosen.
    """
    keys = dist.PrefixStore(f"halyard/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}", store)
    with contextlib.ExitStack() as reservations:
        if rank == 0:
            plan = _lead(keys, _store_host(store), size, timeout, reservations)
        else:
            plan = _follow(keys, rank, timeout)
        if plan.failure:
            raise dist.DistStoreError(plan.failure)
        yield plan


def _follow(keys: dist.Store, rank: int, timeout: timedelta) -> Plan:
    answer = f"plan/{secrets.token_hex(8)}"
    keys.set(f"rank/{rank}", json.dumps({"answer": answer, "machine": _machine()}))
    if _await(keys, [answer], timeout + timedelta(seconds=1)):  # rank 0 may be about to say who is missing
        keys.delete_key(f"rank/{rank}")
        return Plan("", failure=f"halyard: rank 0 has not come within {timeout}")
    return Plan(**json.loads(_take(keys, answer)))


def _lead(keys: dist.Store, store_host: str, size: int, timeout: timedelta, reservations: contextlib.ExitStack) -> Plan:
    expected = [f"rank/{rank}" for rank in range(1, size)]
    missing = _await(keys, expected, timeout)
    others = [json.loads(_take(keys, key)) for key in expected if key not in missing]
    plan = Plan(f"{os.environ.get('HALYARD_JOB', '').strip() or 'torch'}-{secrets.token_hex(6)}", secret=secrets.token_urlsafe(32))
    if missing:
        plan = Plan("", failure=f"halyard: {', '.join(key.replace('/', ' ') for key in missing)} did not come within {timeout}")
    elif address := os.environ.get("HALYARD_ADDRESS", "").strip():
        plan.address = address
    elif any(other["machine"] != _machine() for other in others):
        plan.address = _reserve_address(store_host, reservations)
    for other in others:
        keys.set(other["answer"], json.dumps(asdict(plan)))
    return plan


def _await(keys: dist.Store, awaited: list[str], timeout: timedelta) -> list[str]:
    """Returns the keys that have not come. It polls, since Ctrl-C does not end a store's own wait."""
    began = time.monotonic()
    while awaited and not keys.check(awaited):
        waited = time.monotonic() - began
        if waited > timeout.total_seconds():
            return [key for key in awaited if not keys.check([key])]
        time.sleep(min(0.001 + waited / 16, 0.25))
    return []


def _take(keys: dist.Store, key: str) -> bytes:
    value = keys.get(key)
    keys.delete_key(key)
    return value


def _machine() -> str:
    """Is equal for ranks that can meet on a Unix socket."""
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.stat('/proc/self/ns/net').st_ino} {os.geteuid()}"


def _store_host(store: dist.Store) -> str:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, dist.TCPStore) else socket.gethostname()


def _reserve_address(store_host: str, reservations: contextlib.ExitStack) -> str:
    """Returns this machine's address on the network that leads to the store, with a free port."""
    family, _, _, _, store_address = socket.getaddrinfo(store_host, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(store_address)  # which sends nothing
        host = probe.getsockname()[0]
    if host == "::1" or host.startswith("127."):  # the store is here, and others resolve its name to something else
        host = socket.gethostname() if store_host in ("localhost", host) else store_host
    # A port that is bound with this option and not listened on is kept from others, but not from the library.
    reservation = reservations.enter_context(socket.socket(family))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("", 0))
    return f"{f'[{host}]' if ':' in host else host}:{reservation.getsockname()[1]}"
