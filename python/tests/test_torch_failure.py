"""Every failure is an exception that names the rank at fault, on all the others."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta

import pytest
import ranks
import torch
import torch.distributed as dist

VICTIM, TIMEOUT = 1, timedelta(seconds=1)


def collective(group, rank):
    return lambda count: dist.all_reduce(torch.ones(count), group=group)


def work(group, rank):
    return lambda count: dist.all_reduce(torch.ones(count), group=group, async_op=True).wait()


def future(group, rank):
    return lambda count: dist.all_gather(list(torch.ones(3, count)), torch.ones(count), group, async_op=True).get_future().wait()


def chain(group, rank):
    """Rank 0 depends on the victim only through rank 2."""

    def step(count):
        tensor = torch.ones(count)
        if rank != VICTIM:
            dist.recv(tensor, {2: VICTIM, 0: 2}[rank], group)
        if rank != 0:
            dist.send(tensor, {VICTIM: 2, 2: 0}[rank], group)

    return step


def ddp(group, rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4), process_group=group)

    def step(count):
        if count != 4:  # a stray collective where the others reduce their gradients
            dist.all_reduce(torch.ones(count), group=group)
        model(torch.ones(4)).sum().backward()

    return step


def fail(rank, size, make_step, fault):
    group = dist.new_group(timeout=timedelta(minutes=1))
    step = make_step(group, rank)
    for _ in range(3):
        step(4)
    dist.barrier()
    if fault in ("busy", "suspended"):
        group.set_timeout(TIMEOUT)
    if rank == VICTIM:
        if fault == "mismatched":
            with contextlib.suppress(RuntimeError):
                step(5)
        elif fault != "busy":
            os.kill(os.getpid(), {"killed": signal.SIGKILL, "suspended": signal.SIGSTOP}[fault])
        time.sleep(ranks.DEADLINE)
    began = time.monotonic()
    with pytest.raises(RuntimeError) as failure:
        step(4)
    return str(failure.value), time.monotonic() - began


@pytest.mark.parametrize("fault", ["killed", "busy", "suspended", "mismatched"])
@pytest.mark.parametrize(
    ("make_step", "transport"),
    [(collective, "tcp"), (work, ""), (future, ""), (chain, ""), (ddp, "")],
    ids=lambda v: getattr(v, "__name__", v),
)
def test_the_rank_at_fault_is_named(make_step, transport, fault, record_property):
    with ranks.started_in_group(3, fail, make_step, fault, environment={"HALYARD_TRANSPORT": transport}) as job:
        for rank in (0, 2):
            message, seconds = job[rank].result()
            record_property("seconds", seconds)
            assert f"rank {VICTIM}: " in message, message


def miss_a_monitored_barrier(rank, size, names_all):
    dist.monitored_barrier(timeout=timedelta(minutes=1), wait_all_ranks=names_all)
    if rank in (1, 2):
        time.sleep(ranks.DEADLINE)
    with pytest.raises(RuntimeError) as failure:
        dist.monitored_barrier(timeout=timedelta(seconds=60 if rank else 0.25), wait_all_ranks=names_all)
    return str(failure.value)


@pytest.mark.parametrize(("names_all", "names"), [(False, "Rank 1"), (True, "Ranks 1, 2")])
def test_a_monitored_barrier_names_who_is_missing(names_all, names):
    with ranks.started_in_group(4, miss_a_monitored_barrier, names_all) as job:
        for rank in (0, 3):
            assert f"{names} failed to pass monitoredBarrier in 250 ms" in job[rank].result()


def differ_in_sparse_shape(rank, size):
    for call in (lambda: dist.all_reduce(torch.ones(3 if rank else 4).to_sparse()), dist.barrier):
        with pytest.raises(dist.DistBackendError, match=r"rank 0: .*its sparse tensor differs"):
            call()


def test_the_rank_whose_sparse_tensor_differs_fails_the_group():
    ranks.run_in_group(3, differ_in_sparse_shape)


def leave_with_work_in_flight(rank, size, store):
    dist.init_process_group("halyard", f"file://{store}", rank=rank, world_size=size)
    other = dist.new_group()
    if rank == 0:
        dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda _: None)
        dist.irecv(torch.ones(1), 1).get_future()
        dist.isend(torch.ones(1 << 20), 1)
        raise ZeroDivisionError
    with pytest.raises(RuntimeError, match="rank 0: "):
        dist.barrier(other)


def test_an_exception_ends_the_process_and_its_peers_waits(tmp_path):
    program = "import sys, test_torch_failure as t; t.leave_with_work_in_flight(int(sys.argv[1]), 2, sys.argv[2])"
    job = [
        subprocess.Popen(
            [sys.executable, "-c", program, str(rank), tmp_path / "store"], cwd=os.path.dirname(__file__), stderr=subprocess.PIPE, text=True
        )
        for rank in range(2)
    ]
    try:
        errors = [process.communicate(timeout=ranks.DEADLINE)[1] for process in job]
    finally:
        for process in job:
            process.kill()
    assert [process.returncode for process in job] == [1, 0], errors
    assert errors[0].rstrip().endswith("ZeroDivisionError")
