"""Has the ranks agree on a job's name, address and secret through PyTorch's store.

A store may outlive a job, and hold the keys of ranks that were killed. So rank 0 begins a new round,
the others announce themselves in the latest round, and each is answered under a key that it chose.
"""

import contextlib
import ipaddress
import json
import os
import secrets
import socket
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path

from torch.distributed import DistStoreError, PrefixStore, Store, TCPStore

# Rank 0 may be about to say who is missing.
_GRACE = timedelta(seconds=1)


@dataclass
class Plan:
    name: str = ""
    address: str = ""
    secret: str = ""
    failure: str = ""


@dataclass
class _Announcement:
    answer_key: str
    machine: str
    store_host: str | None


@contextlib.contextmanager
def meet(store: Store, rank: int, size: int, timeout: timedelta) -> Iterator[Plan]:
    """Join the job within the block, which keeps its port reserved."""
    keys = PrefixStore("halyard", store)
    with contextlib.ExitStack() as reservations:
        plan = _lead(keys, size, timeout, reservations) if rank == 0 else _follow(keys, rank, size, timeout)
        if plan.failure:
            raise DistStoreError(plan.failure)
        yield plan


def _follow(keys: Store, rank: int, size: int, timeout: timedelta) -> Plan:
    own = _Announcement(f"plan/{secrets.token_hex(8)}", _machine(), _store_host(keys))
    rounds: list[int] = []
    for _ in _polls(timeout + _GRACE):
        if keys.check([own.answer_key]):
            plan = Plan(**json.loads(keys.get(own.answer_key)))
            for key in (own.answer_key, *(_key(past, rank) for past in rounds)):
                keys.delete_key(key)
            return plan
        latest = keys.add("round", 0)
        if latest not in rounds:
            rounds.append(latest)
            keys.set(_key(latest, rank), json.dumps(asdict(own)))
    # A rank 0 that came before this rank would have answered by now.
    absent = _absent(keys, rounds[-1], size) if len(rounds) > 1 else []
    return _missing(absent or [0], timeout)


def _lead(keys: Store, size: int, timeout: timedelta, reservations: contextlib.ExitStack) -> Plan:
    this_round = keys.add("round", 1)
    expected = [_key(this_round, rank) for rank in range(1, size)]
    have_all_come = not expected or any(keys.check(expected) for _ in _polls(timeout))
    absent = [] if have_all_come else _absent(keys, this_round, size)
    others = [_Announcement(**json.loads(keys.get(key))) for rank, key in enumerate(expected, 1) if rank not in absent]
    try:
        plan = _missing(absent, timeout) if absent else _new_plan(_store_host(keys), others, reservations)
    except OSError as error:
        plan = Plan(failure=f"halyard: rank 0 cannot find its own address ({error}); give its host in HALYARD_ADDRESS")
    for other in others:
        keys.set(other.answer_key, json.dumps(asdict(plan)))
    return plan


def _key(of_round: int, rank: int) -> str:
    return f"{of_round}/rank/{rank}"


def _absent(keys: Store, of_round: int, size: int) -> list[int]:
    return [rank for rank in range(1, size) if not keys.check([_key(of_round, rank)])]


def _missing(ranks: list[int], timeout: timedelta) -> Plan:
    return Plan(failure=f"halyard: {', '.join(f'rank {rank}' for rank in ranks)} did not come within {timeout}")


def _polls(timeout: timedelta) -> Iterator[None]:
    """Yields ever less often until the time is up. Ctrl-C does not end a store's own wait."""
    began = time.monotonic()
    yield
    while (waited := time.monotonic() - began) < timeout.total_seconds():
        time.sleep(min(0.001 + waited / 16, 0.25))
        yield


def _new_plan(store_host: str | None, others: list[_Announcement], reservations: contextlib.ExitStack) -> Plan:
    """The user's own secret stays out of the store: each rank's library reads the variable."""
    plan = Plan(
        name=f"{variable('HALYARD_JOB') or 'torch'}-{secrets.token_hex(6)}",
        address=variable("HALYARD_ADDRESS"),
        secret="" if variable("HALYARD_SECRET") else secrets.token_urlsafe(32),
    )
    machine = _machine()
    remote = next((other for other in others if other.machine != machine), None)
    if remote and not plan.address:
        host = _own_host(store_host, remote)
        plan.address = f"{f'[{host}]' if ':' in host else host}:{_reserve_port(host, reservations)}"
    return plan


def variable(name: str) -> str:
    return os.environ.get(name, "").strip("\ufeff \t\r\n")


def _machine() -> str:
    """Is equal for ranks that can meet on a Unix socket."""
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.stat('/proc/self/ns/net').st_ino} {os.geteuid()}"


def _store_host(store: Store) -> str | None:
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, TCPStore) else None


def _own_host(store_host: str | None, remote: _Announcement) -> str:
    """Returns this machine's address on the network that leads to the store."""
    if store_host is None or remote.store_host is None:
        return socket.gethostname()
    family, _, _, _, store_address = socket.getaddrinfo(store_host, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(store_address)  # which sends nothing
        host: str = probe.getsockname()[0]
    # If the store is here, a rank elsewhere knows a way to this machine.
    return remote.store_host if ipaddress.ip_address(host).is_loopback else host


def _reserve_port(host: str, reservations: contextlib.ExitStack) -> int:
    """A port that is bound with SO_REUSEADDR and not listened on is kept from others, but not from the library."""
    reservation = reservations.enter_context(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("", 0))
    return int(reservation.getsockname()[1])
