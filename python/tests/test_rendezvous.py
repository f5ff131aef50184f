"""Ranks meet through PyTorch's stores."""

import contextlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import machines
import programs
import pytest
import ranks
import torch
import torch.distributed as dist

from halyard.pytorch import _rendezvous

LONG, SHORT = timedelta(seconds=60), timedelta(seconds=0.5)


@pytest.fixture(params=["TCPStore", "FileStore", "HashStore"])
def store(request, tmp_path):
    if request.param == "TCPStore":
        return dist.TCPStore("127.0.0.1", 0, is_master=True)
    return dist.FileStore(str(tmp_path / "store")) if request.param == "FileStore" else dist.HashStore()


def meet(store, size, timeouts):
    """Returns the plan or the failure of each rank that has a timeout. The ranks are threads."""

    def one(rank):
        try:
            with _rendezvous.meet(store, rank, size, timeouts[rank]) as plan:
                return plan
        except dist.DistStoreError as error:
            return str(error)

    with ThreadPoolExecutor(len(timeouts)) as threads:
        return list(threads.map(one, timeouts))


def test_each_meeting_has_a_new_plan_and_leaves_only_its_count(store):
    first, second = (meet(store, 3, dict.fromkeys([2, 1, 0], LONG)) for _ in range(2))
    assert first == 3 * [first[0]]
    assert second == 3 * [second[0]]
    assert first[0].name != second[0].name
    assert first[0].secret != second[0].secret
    assert [key.rpartition("halyard/")[2] for key in store.list_keys() if "halyard/" in key] == ["round"]


def test_ranks_that_never_come_are_named():
    store = dist.HashStore()
    assert meet(store, 4, {2: LONG, 0: SHORT}) == 2 * [f"halyard: rank 1, rank 3 did not come within {SHORT}"]
    assert meet(store, 3, {1: SHORT, 2: SHORT}) == 2 * [f"halyard: rank 0 did not come within {SHORT}"]
    # The keys that those two left do not stand in for them.
    assert meet(store, 3, {0: SHORT}) == [f"halyard: rank 1, rank 2 did not come within {SHORT}"]
    plans = meet(store, 3, dict.fromkeys(range(3), LONG))
    assert len({plan.name for plan in plans}) == 1


def test_a_late_rank_0_is_not_blamed_for_another():
    store = dist.HashStore()
    with ThreadPoolExecutor() as threads:
        early = threads.submit(meet, store, 3, {1: SHORT})
        while not store.check(["halyard/0/rank/1"]):
            time.sleep(0.001)
        leader = threads.submit(meet, store, 3, {0: LONG})
        assert early.result() == [f"halyard: rank 2 did not come within {SHORT}"]
        assert meet(store, 3, {2: LONG}) == leader.result()


def test_the_users_settings_count_and_their_secret_stays_out_of_the_store(monkeypatch):
    for name, value in {"JOB": "mine", "ADDRESS": " 127.0.0.1:7\n", "SECRET": "private"}.items():
        monkeypatch.setenv(f"HALYARD_{name}", value)
    for plan in meet(dist.HashStore(), 2, {0: LONG, 1: LONG}):
        assert (plan.name[:5], plan.address, plan.secret) == ("mine-", "127.0.0.1:7", "")


def count_ranks(**options):
    dist.init_process_group("halyard", timeout=LONG, **options)
    count = torch.ones(1)
    dist.all_reduce(count)
    dist.destroy_process_group()
    return int(count)


def again_and_again(rank, size, port, file):
    counts = []
    for store in (dist.TCPStore("127.0.0.1", port), dist.FileStore(file)):
        counts += [count_ranks(store=store, rank=rank, world_size=size) for _ in range(3)]
    with pytest.raises(dist.DistStoreError, match=f"rank {1 - rank} did not come"):
        dist.init_process_group("halyard", store=dist.HashStore(), rank=rank, world_size=size, timeout=SHORT)
    return [*counts, count_ranks(store=dist.HashStore(), rank=0, world_size=1)]


def test_groups_follow_each_other_on_one_store(tmp_path):
    server = dist.TCPStore("127.0.0.1", 0, is_master=True)
    assert ranks.run(2, again_and_again, server.port, str(tmp_path / "store")) == 2 * [[2, 2, 2, 2, 2, 2, 1]]


def test_torchrun_restarts_a_job():
    output = programs.run(programs.torchrun("--standalone", "--nproc-per-node", 2, "--max-restarts", 1, __file__, "restarted"))
    assert output == 2 * "2 ranks after 1 restart\n"


def restarted():
    restarts = os.environ["TORCHELASTIC_RESTART_COUNT"]
    if restarts == "0":
        dist.init_process_group("halyard")
        if dist.get_rank() == 1:
            os._exit(1)
        time.sleep(LONG.seconds)
    print(f"{count_ranks()} ranks after {restarts} restart\n", end="")


# Each case has the rank whose machine holds the store, and what each rank calls that machine.
STORE_HOSTS = [(0, ("first", "first")), (0, ("localhost", "198.18.0.1")), (1, ("198.18.0.2", "localhost"))]


def test_machines_that_know_the_store_by_different_addresses(tmp_path):
    with machines.two_machines() as both, contextlib.ExitStack() as stack:
        started = []
        for rank, first in enumerate(["127.0.1.1", both[0].host]):
            hosts = tmp_path / f"hosts{rank}"
            hosts.write_text(f"127.0.0.1 localhost\n{first} first\n")
            with_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
            command = [*both[rank].enter, *with_hosts, sys.executable, __file__, "between_machines"]
            # Each machine's torchrun keeps its own count of restarts.
            started.append(stack.enter_context(programs.started(command, NODE=str(rank), TORCHELASTIC_RESTART_COUNT=str(rank))))
        assert [programs.output(program) for program in started] == 2 * [len(STORE_HOSTS) * "2\n"]


def between_machines():
    rank = int(os.environ["NODE"])
    for port, (server, hosts) in enumerate(STORE_HOSTS, 29500):
        store = dist.TCPStore(hosts[rank], port, 2, is_master=rank == server, timeout=LONG)
        print(count_ranks(store=store, rank=rank, world_size=2))


if __name__ == "__main__":
    {"restarted": restarted, "between_machines": between_machines}[sys.argv[1]]()
