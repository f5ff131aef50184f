"""Tensors on an accelerator, which is the CUDA simulator. They reach NCCL's, or hybrid beside a CPU rank."""

import contextlib
import ctypes
import os
import subprocess
import time
import types
from datetime import timedelta
from pathlib import Path

import pytest
import ranks
import torch
import torch.distributed as dist

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    from torch.utils import cpp_extension

    subprocess.run(["make", "-s", "sim"], cwd=ROOT, check=True)
    library = tmp_path_factory.mktemp("accelerator") / "plugin.so"
    includes = [f"-isystem{path}" for path in cpp_extension.include_paths()]
    links = [*(f"-L{path}" for path in cpp_extension.library_paths()), "-lc10", "-ltorch_cpu"]
    source = Path(__file__).with_name("simulated_accelerator.cpp")
    subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", *includes, source, "-o", library, *links], check=True)
    return str(library)


def plug_in(plugin, index):
    os.environ.update(HALYARD_CUDA_LIBRARY=str(ROOT / "build/sim/libcuda.so.1"), HALYARD_NCCL_LIBRARY=str(ROOT / "build/sim/libnccl.so.2"))
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    torch.utils.rename_privateuse1_backend("sim")
    vendor = ctypes.CDLL(plugin)
    vendor.current_stream.restype = ctypes.c_void_p
    vendor.start(index)
    module = types.ModuleType("sim")
    module.is_available, module.current_device = lambda: True, lambda: index
    module.device_count = lambda: 8
    module.current_stream = lambda device: types.SimpleNamespace(sim_stream=vendor.current_stream())
    torch._register_device_module("sim", module)
    return vendor


def on_accelerators(rank, size, plugin, store, cpu_ranks, blocking, test):
    os.environ["HALYARD_BLOCKING_WAIT"] = blocking
    vendor = None if rank in cpu_ranks else plug_in(plugin, rank)
    device = torch.device(f"sim:{rank}" if vendor else "cpu")
    dist.init_process_group("halyard", f"file://{store}", timedelta(minutes=1), size, rank, device_id=device if test is split else None)
    result = test(rank, size, device, vendor)
    dist.destroy_process_group()
    return result


def collectives(rank, size, device, vendor):
    def late(values):
        """The tensor gets its values only after a while, so a call that is not ordered on the stream reads zeros."""
        values = torch.as_tensor(values, dtype=torch.float32).to(device)
        tensor = torch.zeros(values.shape).to(device)
        if vendor:
            vendor.delay_current_stream()
        return tensor.copy_(values)

    def read(tensor):
        return torch.empty_like(tensor).copy_(tensor).cpu().tolist()

    objects, total, before, after = [None] * size, size * (size + 1) / 2, (rank - 1) % size, (rank + 1) % size
    dist.all_gather_object(objects, rank)
    assert objects == list(range(size))
    for stream, async_op in [(None, False), (None, True), (vendor and torch.Stream(device), True)]:
        with stream or contextlib.nullcontext():

            def finish(work):
                return work and work.wait()

            summed = late([rank + 1, 1])
            finish(dist.all_reduce(summed, async_op=async_op))
            assert read(summed) == [total, size]
            strided = late([[rank + 1, 7], [1, 7]])
            finish(dist.all_reduce(strided[:, 0], async_op=async_op))
            assert read(strided) == [[total, 7], [size, 7]]
            gathered = [torch.empty(peer + 1, device=device) for peer in range(size)]
            finish(dist.all_gather(gathered, late([rank] * (rank + 1)), async_op=async_op))
            assert [read(tensor) for tensor in gathered] == [[peer] * (peer + 1) for peer in range(size)]
            received = torch.empty(1, device=device)
            for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, late([rank]), after), dist.P2POp(dist.irecv, received, before)]):
                work.wait()
            assert read(received) == [before]
            (send,) = dist.batch_isend_irecv([dist.P2POp(dist.isend, late([rank + 10]), after, tag=3)])  # a pipeline mixes the two forms
            assert (dist.recv(received, tag=3), read(received), send.wait()) == (before, [before + 10], True)
    assert read(dist.all_reduce(late([1]), async_op=True).get_future().then(lambda f: f.value()[0] * 2).wait()) == [2 * size]
    dist.barrier()


def keep_alive(rank, size, device, vendor):
    dist.all_reduce(torch.ones(1).to(device))
    dist.barrier()
    before = vendor.live_allocations()
    if rank == 0:
        dist.all_reduce(torch.ones(5).to(device), async_op=True)
        assert vendor.live_allocations() == before + 1
        dist.send(torch.empty(0), 1)
    else:
        dist.recv(torch.empty(0), 0)
        dist.all_reduce(torch.ones(5).to(device))
    deadline = time.monotonic() + 60
    while vendor.live_allocations() > before:
        assert time.monotonic() < deadline, "the tensor is never released"
        time.sleep(0.001)
    dist.barrier()


def stall(rank, size, device, vendor):
    group = dist.new_group()
    dist.all_reduce(torch.ones(1).to(device), group=group)
    group.set_timeout(timedelta(seconds=0.3))
    if rank != 1:
        with pytest.raises(RuntimeError, match=r"rank 1: .*timed out"):
            dist.all_reduce(torch.ones(1).to(device), group=group)
    dist.barrier()


def split(rank, size, device, vendor):
    """DeviceMesh splits a default group that is bound to a device."""
    for group in (dist.split_group(split_ranks=[[0, 2], [1]]), dist.split_group(split_ranks=[[0, 2]]), dist.new_group([0, 2])):
        if rank != 1:
            total = torch.tensor([rank + 1.0]).to(device)
            dist.all_reduce(total, group=group)
            assert total.cpu().item() == 4
    dist.barrier()


def fail_together(rank, size, device, vendor):
    dist.all_reduce(torch.ones(1).to(device))
    if rank == 0:
        dist.group.WORLD.set_timeout(timedelta(seconds=0.3))
    call = dist.barrier if rank else lambda: dist.all_reduce(torch.ones(1).to(device))
    with pytest.raises(RuntimeError, match=r"rank 1: .*timed out after 300 ?ms"):
        call()


def differ_in_device(rank, size, device, vendor):
    with pytest.raises(RuntimeError, match="rank"):
        dist.all_reduce(torch.ones(1).to(device if rank else "cpu"))


@pytest.mark.parametrize(
    ("test", "size", "cpu_ranks", "blocking"),
    [
        (collectives, 2, [], ""),
        (collectives, 2, [], "0"),
        (collectives, 2, [1], ""),
        (collectives, 3, [0], "0"),
        (keep_alive, 2, [], ""),
        (stall, 3, [], ""),
        (stall, 3, [2], ""),
        (split, 3, [], ""),
        (fail_together, 2, [], ""),
        (differ_in_device, 2, [], ""),
    ],
)
def test_on_accelerators(plugin, tmp_path, test, size, cpu_ranks, blocking):
    ranks.run(size, on_accelerators, plugin, tmp_path / "store", cpu_ranks, blocking, test)
