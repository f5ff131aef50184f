"""Tensors on an accelerator, which is a simulator. They reach its collective library, or hybrid beside a CPU rank."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import time
import types
from datetime import timedelta
from pathlib import Path

import pytest
import ranks
import torch
import torch.distributed as dist
from support import use_simulators

import halyard.pytorch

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


class VendorStream:
    def __init__(self, vendor, device):
        self.vendor, self.id = vendor, torch.accelerator.current_stream(device).stream_id

    sim_stream = npu_stream = property(lambda self: self.vendor.stream_handle(self.id))


def plug_in(plugin, index, backend):
    """NVIDIA's driver is there beside each vendor's, and is the first that Halyard has."""
    use_simulators("cuda", backend)
    name = "npu" if backend == "cann" else "sim"
    if name == "sim":  # no backend knows it, and a plug-in cannot be called cuda
        os.environ["HALYARD_BACKEND"] = backend
    torch.utils.rename_privateuse1_backend(name)
    vendor = ctypes.CDLL(plugin)
    vendor.stream_handle.restype = vendor.end_capture.restype = ctypes.c_void_p
    vendor.replay.argtypes = vendor.destroy_graph.argtypes = vendor.tile.argtypes = [ctypes.c_void_p]
    vendor.start(os.fsencode(os.environ[f"HALYARD_{backend.upper()}_LIBRARY"]), ["cuda", "hip", "cann"].index(backend), index)
    module = types.ModuleType(name)
    module.is_available, module.current_device = lambda: True, lambda: index
    module.device_count = lambda: 8
    module.current_stream = lambda device: VendorStream(vendor, device)
    torch._register_device_module(name, module)
    return vendor, torch.device(name, index)


def on_accelerators(rank, size, plugin, store, cpu_ranks, blocking, test, backend="cuda"):
    os.environ.update(HALYARD_BLOCKING_WAIT=blocking, GLOO_SOCKET_IFNAME="lo")
    vendor, device = (None, torch.device("cpu")) if rank in cpu_ranks else plug_in(plugin, rank, backend)
    if rank % 2:  # as if the plug-in had been imported first
        dist.Backend.backend_list.remove("halyard")
        halyard.pytorch.register()
    dist.init_process_group("halyard", f"file://{store}", timedelta(minutes=1), size, rank, device_id=device if test is split else None)
    result = test(rank, size, device, vendor)
    if dist.is_initialized():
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
    strided = late([[7, 7], [7, 7]])
    future = dist.irecv(strided[:, 0], before).get_future()
    dist.send(late([[rank, 0], [1, 0]])[:, 0], after)
    future.wait()
    assert read(strided) == [[before, 7], [1, 7]]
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
    dist.barrier()  # behind it in the queue
    dist.barrier()
    assert vendor.live_allocations() == before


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


def capture(vendor, device, step):
    with torch.Stream(device):
        vendor.begin_capture()
        try:
            step()
        finally:
            graph = vendor.end_capture()
    assert graph, "the capture is invalid"
    return graph


def replay_sum(rank, size, vendor, graph, data, value):
    data.copy_(torch.tensor([rank + value]))
    vendor.replay(graph)
    assert data.cpu().item() == size * value + sum(range(size))


def warm_up(device, group=None):
    dist.all_reduce(torch.ones(1).to(device), group=group)


def graphs(rank, size, device, vendor):
    warm_up(device)
    source, summed, waited, promised, chained, joint, root = (torch.empty(1, device=device) for _ in range(7))
    gathered, rooted = ([torch.empty(1, device=device) for _ in range(size)] for _ in range(2))
    works = []

    def step():
        dist.all_reduce(summed.copy_(source))
        works.append(dist.all_reduce(staged := source.clone(), async_op=True))
        with pytest.raises(RuntimeError, match="bitwise"):
            dist.all_reduce_coalesced([source.view(torch.int32)] * 2, dist.ReduceOp.BOR, async_op=True)
        works[0].wait()
        waited.copy_(staged)

        before = vendor.live_allocations()
        work = dist.all_gather(gathered, source.clone(), async_op=True)
        assert vendor.live_allocations() == before + 1, "the pool could give the input to work beside it"
        work.wait()
        assert vendor.live_allocations() == before

        before = vendor.recorded_uses()
        dist.all_reduce(source.clone(), async_op=True)
        assert vendor.recorded_uses() > before, "dropped work must leave its tensors to the allocator"
        promised.copy_(dist.all_reduce(source.clone(), async_op=True).get_future().wait()[0])
        chained.copy_(dist.all_reduce(source.clone(), async_op=True).get_future().then(lambda f: f.value()[0].clone()).wait())
        dist.group.WORLD._start_coalescing(device)
        dist.all_reduce(joint.copy_(source), async_op=True)
        dist.group.WORLD._end_coalescing(device).get_future().wait()
        dist.gather(root.copy_(source), None if rank else rooted, async_op=True).get_future().wait()

    graph = capture(vendor, device, step)
    assert works[0].wait()
    for value in range(20):
        source.copy_(torch.tensor([rank + value]))
        vendor.replay(graph)
        inputs = [peer + value for peer in range(size)]
        assert [tensor.cpu().item() for tensor in (summed, waited, promised, chained, joint)] == 5 * [sum(inputs)]
        assert [tensor.cpu().item() for tensor in (gathered if rank else gathered + rooted)] == inputs * (1 if rank else 2)
        dist.all_reduce(source, async_op=True).wait()
        assert source.cpu().item() == sum(inputs)
    vendor.destroy_graph(graph)


def refusals(rank, size, device, vendor):
    data, backend = torch.empty(1, device=device), dist.group.WORLD._get_backend(device)

    def too_early():
        with pytest.raises(RuntimeError, match="first collective"):
            dist.all_reduce(data)

    vendor.destroy_graph(capture(vendor, device, too_early))
    warm_up(device)

    def step():
        for reason, call in [
            ("CPU tensors are not part", lambda: dist.all_reduce(torch.ones(1))),
            ("makes the host wait", lambda: dist.group.WORLD.barrier().wait()),
            ("makes the host wait", dist.monitored_barrier),
            ("pass through the host", lambda: dist.isend(data, 1 - rank)),
            ("pass through the host", lambda: dist.irecv(torch.ones(1), 1 - rank)),
            ("allocate it beforehand", lambda: backend.allocate_tensor(4, dtype=torch.float32, device=device)),
        ]:
            with pytest.raises(RuntimeError, match=f"cannot be captured.*{reason}"):
                call()
        dist.all_reduce(data)

    replay_sum(rank, size, vendor, capture(vendor, device, step), data, 1)


def refusal_beside_a_cpu_rank(rank, size, device, vendor):
    data = torch.ones(1).to(device)

    def step():
        with pytest.raises(RuntimeError, match="the group has CPU ranks"):
            dist.all_reduce(data)

    if vendor:
        capture(vendor, device, step)
    dist.all_reduce(data)
    assert data.cpu().item() == size


def earlier_work_ends_within_a_capture(rank, size, device, vendor):
    """It succeeds, fails and receives on background threads, while rank 0 captures."""
    failing, gate = dist.new_group(), dist.new_group(backend="gloo")
    for group in (None, failing):
        warm_up(device, group)
    data, received = torch.ones(1).to(device), torch.zeros(1).to(device)
    if rank == 0:
        dist.all_reduce(torch.ones(1).to(device), async_op=True).get_future()
        summing = dist.all_reduce(data, async_op=True)
        failure = dist.all_reduce(torch.ones(1).to(device), group=failing, async_op=True).get_future()
        with torch.Stream(device):
            arrival = dist.irecv(received, 1).get_future()

        def step():
            gate.allreduce([torch.ones(1)]).wait()
            while not (failure.done() and arrival.done()):
                time.sleep(0.001)
            summing.wait()
            summing.get_future()

        capture(vendor, device, step)
        assert (summing.get_future().wait()[0].cpu().item(), received.cpu().item()) == (2, 5)
        with pytest.raises(RuntimeError, match="rank 1: "):
            failure.wait()
    else:
        gate.allreduce([torch.ones(1)]).wait()
        for _ in range(2):
            dist.all_reduce(torch.ones(1).to(device))
        dist.send(torch.tensor([5.0]), 0)
        failing.abort()
    dist.barrier()


def destroy_with_live_graphs(rank, size, device, vendor):
    """A close that waited for the graph would give up and abort it."""
    warm_up(device)
    aborted = dist.new_group()
    warm_up(device, aborted)
    data = dist.group.WORLD._get_backend(device).allocate_tensor(1, dtype=torch.float32, device=device)
    graph = capture(vendor, device, lambda: dist.all_reduce(data))
    capture(vendor, device, lambda: dist.all_reduce(data, group=aborted))
    dist.barrier()
    aborted.abort()
    replay_sum(rank, size, vendor, graph, data, 1)
    dist.destroy_process_group()
    time.sleep(1.5)  # after which a rank that had left would fail the others' replays
    replay_sum(rank, size, vendor, graph, data, 2)


def death_in_a_replay(rank, size, device, vendor):
    warm_up(device)
    data = torch.empty(1, device=device)
    graph = capture(vendor, device, lambda: dist.all_reduce(data))
    replay_sum(rank, size, vendor, graph, data, 1)
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    vendor.replay(graph)
    data.cpu()
    with pytest.raises(RuntimeError, match="rank 1: "):
        dist.all_reduce(data)


def tiles(rank, size, device, vendor):
    def tiled(values):
        tensor = torch.empty(len(values), device=device)
        vendor.tile(tensor.data_ptr())
        return tensor.copy_(torch.tensor(values))

    dist.all_reduce(summed := tiled([rank + 0.5, 3.0]))
    dist.all_gather_into_tensor(gathered := tiled([0.0] * size), tiled([rank + 1.0]))
    assert (summed.cpu().tolist(), gathered.cpu().tolist()) == ([2, 6], [1, 2])
    dist.recv(summed, 0) if rank else dist.send(gathered, 1)
    assert summed.cpu().tolist() == ([1, 2] if rank else [2, 6])


def types_that_the_library_lacks(rank, size, device, vendor):
    for dtype, op, expected in [(torch.float64, "SUM", 6), (torch.float32, "AVG", 3), (torch.int32, "BOR", 6), (torch.bool, "SUM", 1)]:
        dist.all_reduce(data := torch.tensor([2 + 2 * rank], dtype=dtype).to(device), getattr(dist.ReduceOp, op))
        assert data.cpu().item() == expected


def capture_that_only_the_vendor_sees(rank, size, device, vendor):
    warm_up(device)
    with torch.Stream(device):
        torch.npu.is_current_stream_capturing = lambda: True
        with pytest.raises(RuntimeError, match=r"cannot be captured.*has no graphs"):
            warm_up(device)
        del torch.npu.is_current_stream_capturing
        warm_up(device)


def stall_without_an_abort(rank, size, device, vendor):
    """The kernel stays on the device, so its tensor must too."""
    group = dist.new_group()
    warm_up(device, group)
    dist.barrier()
    if rank == 0:
        group.set_timeout(timedelta(seconds=0.3))
        before = vendor.live_allocations()
        with pytest.raises(RuntimeError, match=r"rank 1: .*timed out"):
            warm_up(device, group)
        dist.destroy_process_group(group)
    dist.barrier()
    assert rank or vendor.live_allocations() == before + 1


def refused_backend(rank, size, device, vendor):
    os.environ["HALYARD_BACKEND"] = "" if device.type == "sim" else "host"
    with pytest.raises(RuntimeError, match=f"a tensor is on {device}: .*HALYARD_BACKEND"):
        warm_up(device)


def test_the_backend_of_a_device(plugin):
    ranks.run(1, backend_of_a_device)


def backend_of_a_device(rank, size):
    from halyard.pytorch import _vendor

    use_simulators("cuda", "maca", "hip", "musa")
    ctypes.CDLL(os.environ["HALYARD_HIP_LIBRARY"])
    _vendor.loaded_libraries()
    cuda = torch.device("cuda", 2)
    torch.cuda.get_device_properties = lambda _: object()  # as from a build that tells no bus id
    assert "may be of" in _vendor.backend_of(cuda)[1]
    for backend in ("cuda", "maca"):
        domain, bus, slot, _ = (int(part, 16) for part in re.split("[:.]", halyard.devices(backend)[2].bus_id))
        card = types.SimpleNamespace(pci_domain_id=domain, pci_bus_id=bus, pci_device_id=slot)
        torch.cuda.get_device_properties = lambda _, card=card: card
        assert _vendor.backend_of(cuda) == (backend, "")
    torch.version.hip = "7.1"
    assert _vendor.backend_of(cuda) == ("hip", "")
    os.environ["HALYARD_HIP_LIBRARY"] = "/opt/rocm/lib/libamdhip64.so"
    assert "but PyTorch uses" in _vendor.backend_of(cuda)[1]
    os.environ["HALYARD_BACKEND"] = " CUDA "
    assert _vendor.backend_of(cuda) == ("", "the memory is on a rocm device, but the backend (HALYARD_BACKEND) is cuda")
    del os.environ["HALYARD_BACKEND"]
    torch.utils.rename_privateuse1_backend("musa")
    assert _vendor.backend_of(torch.device("musa", 0)) == ("musa", "")


@pytest.mark.parametrize(
    ("backend", "test", "size", "cpu_ranks", "blocking"),
    [
        ("cuda", refused_backend, 1, [], ""),
        ("hip", collectives, 2, [], ""),
        ("hip", collectives, 2, [1], "0"),
        ("hip", stall, 3, [], ""),
        ("hip", graphs, 2, [], ""),
        ("cann", collectives, 2, [], ""),
        ("cann", collectives, 2, [], "0"),
        ("cann", collectives, 2, [1], ""),
        ("cann", tiles, 2, [], ""),
        ("cann", types_that_the_library_lacks, 2, [], ""),
        ("cann", capture_that_only_the_vendor_sees, 2, [], ""),
        ("cann", stall_without_an_abort, 2, [], ""),
        ("cann", refused_backend, 1, [], ""),
    ],
)
def test_on_each_vendor(plugin, tmp_path, backend, test, size, cpu_ranks, blocking):
    ranks.run(size, on_accelerators, plugin, tmp_path / "store", cpu_ranks, blocking, test, backend)


def test_a_death_ends_a_replay(plugin, tmp_path):
    with ranks.started(2, on_accelerators, plugin, tmp_path / "store", [], "", death_in_a_replay) as job:
        job[0].result()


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
        (graphs, 2, [], ""),
        (graphs, 3, [], "0"),
        (refusals, 2, [], ""),
        (refusal_beside_a_cpu_rank, 2, [1], ""),
        (earlier_work_ends_within_a_capture, 2, [], "0"),
        (destroy_with_live_graphs, 2, [], ""),
    ],
)
def test_on_accelerators(plugin, tmp_path, test, size, cpu_ranks, blocking):
    ranks.run(size, on_accelerators, plugin, tmp_path / "store", cpu_ranks, blocking, test)
