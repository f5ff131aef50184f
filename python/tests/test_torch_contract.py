"""What torch.distributed promises beyond the values that test_torch_differential compares."""

import gc
import os
import signal
import sys
import threading
import time
import weakref
from datetime import timedelta

import pytest
import ranks
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.testing import assert_close


def on_ranks(size, **options):
    """Has the test run on each rank. The function keeps a name of its own, by which the ranks import it."""

    def decorate(function):
        function.__qualname__ = "_" + function.__name__
        globals()[function.__qualname__] = function
        return lambda: ranks.run_in_group(size, function, **options) and None

    return decorate


class Memory(bytearray):
    """Can be referred to weakly."""


def usable():
    count = torch.ones(1)
    dist.all_reduce(count)
    assert count.item() == dist.get_world_size()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@on_ranks(3)
def test_reductions_that_gloo_lacks(rank, size):
    def reduced(values, op, dtype):
        tensor = torch.tensor(values, dtype=dtype)
        dist.all_reduce(tensor, op)
        return tensor.tolist()

    assert reduced([rank * 1000, -rank], ReduceOp.SUM, torch.int16) == [3000, -3]
    assert reduced([20000.0], ReduceOp.AVG, torch.float16) == [20000]
    assert reduced([complex(rank, 3)], ReduceOp.AVG, torch.complex64) == [1 + 3j]
    assert reduced([rank == 0, True, False], ReduceOp.BXOR, torch.bool) == [True, True, False]
    for factor in (0.5, torch.tensor([0.5])):
        premultiplied = dist._make_nccl_premul_sum(factor)
        assert reduced([rank + 1.0], premultiplied, torch.float32) == [3]
        whole, block = torch.arange(3.0), torch.empty(1)
        dist.reduce_scatter(block, list(whole.split(1)), premultiplied)
        assert (block.item(), whole.tolist()) == (1.5 * rank, [0, 1, 2])


@on_ranks(3)
def test_lists_of_uneven_tensors(rank, size):
    gathered = [torch.empty(peer, 2) for peer in range(size)]
    dist.all_gather(gathered, torch.full((rank, 2), float(rank)))
    assert_close(gathered, [torch.full((peer, 2), float(peer)) for peer in range(size)])
    block = torch.empty(rank, 2)
    dist.reduce_scatter(block, gathered)
    assert_close(block, size * gathered[rank])
    received = [torch.empty(rank + 2 * peer, dtype=torch.uint16) for peer in range(size)]
    dist.all_to_all(received, [torch.full((peer + 2 * rank,), 10 * rank + peer, dtype=torch.uint16) for peer in range(size)])
    assert [tensor.tolist() for tensor in received] == [[10 * peer + rank] * (rank + 2 * peer) for peer in range(size)]
    output = torch.empty(size)
    dist.all_to_all_single(output, torch.full((size,), float(rank)), *([[1] * size] * 2 if rank else []))
    assert output.tolist() == [0, 1, 2]


@on_ranks(2)
def test_tensors_that_overlap_or_are_views(rank, size):
    world = dist.group.WORLD
    for place in (rank, 1 - rank):
        whole = torch.full((4,), rank + 1.0)
        world._allgather_base(whole, whole.chunk(2)[place]).wait()
        assert whole.tolist() == [1, 1, 2, 2]
        world._reduce_scatter_base(whole.chunk(2)[place], whole).wait()
        assert whole.chunk(2)[place].tolist() == [2 * rank + 2] * 2
    both = torch.arange(2.0) + 2 * rank
    dist.all_to_all_single(both, both)
    assert both.tolist() == [rank, rank + 2]
    conjugate, gathered = torch.tensor([1 + 1j]).conj(), torch.empty(2, dtype=torch.complex64)
    world._allgather_base(gathered, conjugate).wait()
    assert gathered.tolist() == [1 - 1j] * 2
    parameter = torch.ones(2, 3).t().requires_grad_()
    dist.all_reduce(parameter, async_op=True).wait()
    assert parameter.sum().item() == 12
    with torch.inference_mode():
        inferred = torch.ones(2, 3).t()
        dist.all_reduce(inferred, async_op=True).get_future().wait()
        assert inferred.sum().item() == 12


@on_ranks(2)
def test_several_tensors_on_each_rank(rank, size):
    world, tensors = dist.group.WORLD, [torch.tensor([2.0 * rank + i]) for i in range(2)]
    outputs = [[torch.empty(1) for _ in range(4)] for _ in tensors]
    assert_close(world.allgather(outputs, tensors).get_future().wait(), outputs)
    assert [torch.cat(gathered).tolist() for gathered in outputs] == [[0, 1, 2, 3]] * 2
    options = dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 1, 1
    world.broadcast(tensors, options).wait()
    world.allreduce(tensors).wait()
    assert torch.cat(tensors).tolist() == [12, 12]


@on_ranks(2)
def test_work_goes_on_while_its_caller_does_not_wait(rank, size):
    big, gate = torch.ones(1 << 20), dist.new_group()
    if rank == 0:
        works = [dist.all_reduce(big, async_op=True), dist.barrier(async_op=True), dist.isend(torch.ones(1 << 20), 1)]
        assert not any(work.is_completed() for work in works)
        with pytest.raises(RuntimeError, match=r"rank 1: .*timed out"):
            works[0].wait(timedelta(milliseconds=20))
        dist.barrier(gate)
        dist.barrier(gate)  # rank 1 finishes all three before it comes here
        eventually(lambda: all(work.is_completed() for work in works))
        assert works[0].result()[0] is big
    else:
        dist.barrier(gate)
        dist.all_reduce(big)
        dist.barrier()
        dist.recv(torch.empty(1 << 20), 0)
        dist.barrier(gate)
    assert big.eq(2).all()


@on_ranks(2)
def test_work_keeps_the_memory_that_its_tensors_had(rank, size):
    gate, peer = dist.new_group(), 1 - rank
    ones = [torch.ones(2) for _ in range(8)]
    summed, coalesced, source, gathered, other, scattered, sent, received = ones
    memory = Memory(1 << 20)
    alive, big = weakref.ref(memory), torch.frombuffer(memory, dtype=torch.uint8)
    sparse, twice = (torch.eye(2)[rank].to_sparse() for _ in range(2))
    views = [tensor.detach() for tensor in (summed, coalesced, gathered, other, scattered, received)]
    del memory
    if rank == 1:
        dist.barrier(gate)
    sent += 2
    works = [
        dist.barrier(async_op=True),
        dist.all_reduce(summed, async_op=True),
        dist.all_reduce(sparse, async_op=True),
        *(dist.all_reduce(twice, async_op=True) for _ in range(2)),
        dist.group.WORLD.allreduce_coalesced([coalesced]),
        dist.all_gather([gathered, other], source.mul_(4), async_op=True),
        dist.reduce_scatter(scattered, [source, source], async_op=True),
        *(dist.isend(tensor, peer) for tensor in (sent, big)),
        *(dist.irecv(tensor, peer) for tensor in (received, torch.empty_like(big))),
    ]
    if rank == 0:
        for tensor in ones:
            tensor.data = torch.full((2,), 100.0)
        sparse.data, big.data = torch.full((2,), 100.0).to_sparse(), torch.empty(0, dtype=torch.uint8)
        assert alive() is not None
        dist.barrier(gate)
    for work in works:
        work.wait()
    assert [view.tolist() for view in views] == [[value] * 2 for value in (2, 2, 4, 4, 8, 3)]
    assert [work.get_future().wait()[0].to_dense().tolist() for work in works[1:3]] == [[2, 2], [1, 1]]
    assert twice.values().tolist() == [2, 2]
    assert rank == 1 or all(tensor.to_dense().tolist() == [100, 100] for tensor in (*ones, sparse))


@on_ranks(2)
def test_a_future_of_a_message_runs_out_and_fails_nothing(rank, size):
    group, data = dist.new_group(), torch.tensor([rank])
    if rank == 0:
        group.set_timeout(timedelta(milliseconds=50))
        work = dist.irecv(data, 1, group)
        group.set_timeout(timedelta(minutes=1))
        for _ in range(2):
            with pytest.raises(RuntimeError, match="rank 1: the future of a receive timed out"):
                work.get_future().wait()
    dist.barrier(group)
    if rank == 0:
        work.wait(timedelta(minutes=1))
    else:
        dist.send(data, 0, group)
    assert data.item() == 1


@on_ranks(2)
def test_destroy_gives_a_send_the_timeout(rank, size):
    short, data = dist.new_group(), torch.full((1 << 20,), rank + 1)
    if rank == 0:
        unreceived = dist.isend(data, 1, short)
        short.set_timeout(timedelta(milliseconds=50))
        dist.destroy_process_group(short)
        with pytest.raises(RuntimeError, match="with a send in flight"):
            unreceived.wait()
        dist.isend(data, 1)
        dist.barrier()
        dist.destroy_process_group()
    else:
        dist.barrier()
        time.sleep(5.5)  # beyond the library's own patience
        dist.recv(data, 0)
        assert data.eq(1).all()


@on_ranks(2)
def test_a_callback_may_wait_for_a_collective(rank, size):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    for _ in range(50):
        assert dist.all_reduce(torch.ones(3), async_op=True).get_future().then(again).then(again).wait()[0].tolist() == [8] * 3


@on_ranks(2)
def test_dropped_work_keeps_its_tensors_only_while_it_runs(rank, size):
    memories = [Memory(bytes([rank + 1]) * (1 << 20)) for _ in range(2)]
    alive = [weakref.ref(memory) for memory in memories]
    if rank == 0:
        dist.all_reduce(torch.frombuffer(memories.pop(), dtype=torch.uint8), async_op=True)
        dist.isend(torch.frombuffer(memories.pop(), dtype=torch.uint8), 1)
        gc.collect()
        assert all(memory() is not None for memory in alive)
        dist.send(torch.empty(0), 1, tag=1)
        dist.barrier()
        dist.destroy_process_group()
        eventually(lambda: all(memory() is None for memory in alive))
        return
    dist.recv(torch.empty(0), 0, tag=1)
    summed, received = (torch.frombuffer(memory, dtype=torch.uint8) for memory in memories)
    dist.all_reduce(summed)
    dist.recv(received, 0)
    assert (summed.unique().item(), received.unique().item()) == (3, 1)
    dist.barrier()


@on_ranks(3)
def test_tags_and_any_source(rank, size):
    if rank != 0:
        for work in [dist.isend(torch.tensor([rank, tag]), 0, tag=tag) for tag in (2**31 - 1, 5, 0)]:
            work.wait()
        return
    received = torch.zeros(2, 2, dtype=torch.int64)[:, 0]
    for tag in (0, 2**31 - 1):
        senders = {dist.recv(received, tag=tag): received.tolist() for _ in range(2)}
        assert senders == {1: [1, tag], 2: [2, tag]}
    assert [dist.irecv(received, peer, tag=5).get_future().wait()[0].tolist() for peer in (2, 1)] == [[2, 5], [1, 5]]


@on_ranks(3)
def test_objects_coalescing_and_the_profiler(rank, size):
    objects = [None] * size
    dist.all_gather_object(objects, {"rank": rank})
    assert objects == [{"rank": peer} for peer in range(size)]
    for device in (None, torch.device("cpu")):
        outputs = [torch.empty(size), torch.empty(2 * size, dtype=torch.int64)]
        with dist._coalescing_manager(device=device, async_ops=True) as block:
            for output in outputs:
                dist.all_gather_into_tensor(output, output.new_full((len(output) // size,), rank))
        block.wait()
        assert [output.tolist() for output in outputs] == [[0, 1, 2], [0, 0, 1, 1, 2, 2]]
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(5))
        dist.all_reduce(torch.ones(6), async_op=True).wait()
    assert [event.input_shapes for event in profile.function_events if event.name == "halyard:all_reduce"] == [[[5]], [[6]]]


@on_ranks(4)
def test_groups(rank, size):
    pair = dist.new_group([rank % 2, rank % 2 + 2], use_local_synchronization=True)
    total = torch.tensor([rank])
    dist.all_reduce(total, group=pair)
    assert total.item() == 2 * (rank % 2) + 2
    dist.monitored_barrier(pair)
    dist.destroy_process_group(pair)
    with pytest.raises(RuntimeError, match="destroyed"):
        pair.allreduce([total])
    usable()


@on_ranks(2, backend="gloo")
def test_a_group_under_another_default_backend(rank, size):
    total = torch.ones(1)
    dist.all_reduce(total, group=dist.new_group(backend="halyard"))
    assert total.item() == 2


@on_ranks(2)
def test_groups_leave_no_threads_or_descriptors(rank, size):
    def use_a_group():
        group = dist.new_group()
        dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future().wait()
        for work in [dist.isend(torch.ones(1), 1 - rank, group), dist.irecv(torch.ones(1), 1 - rank, group)]:
            work.wait()
        dist.destroy_process_group(group)

    def holdings():
        names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]  # noqa: SIM115
        return len(os.listdir("/proc/self/fd")), names.count("halyard-work\n")

    usable()
    before = holdings()
    for _ in range(10):
        use_a_group()
    eventually(lambda: not any(now > then for now, then in zip(holdings(), before, strict=True)))


@on_ranks(2)
def test_bad_arguments_leave_the_group_usable(rank, size):
    world, one, sparse = dist.group.WORLD, torch.ones(1), torch.ones(1).to_sparse()
    freed = torch.ones(2)
    freed.untyped_storage().resize_(0)
    refusals = {
        "non-integral": lambda: dist.all_reduce(one, ReduceOp.BAND),
        "cannot reduce": lambda: dist.all_reduce(one.to(torch.uint16)),
        "fp8 is not supported": lambda: dist.all_reduce(one.to(torch.float8_e5m2)),
        "only be summed": lambda: dist.all_reduce(sparse, ReduceOp.MAX),
        "invalid root rank: 2": lambda: dist.broadcast(one, group_src=2),
        "invalid tensor size": lambda: world._allgather_base(torch.ones(3), one),
        "invalid tensor type": lambda: world._reduce_scatter_base(one, torch.ones(2).int()),
        "has 1 tensors for 2 ranks": lambda: dist.all_to_all([one], [one]),
        "does not divide": lambda: dist.all_to_all_single(one, one),
        "Split sizes": lambda: dist.all_to_all_single(one, one, [2, -1], [1, 0]),
        "storage has been freed": lambda: dist.all_reduce(freed),
        "Tag must be": lambda: dist.send(one, 1 - rank, tag=-1),
        "invalid peer rank": lambda: world.recv([one], 7, 0),
    }
    for message, call in refusals.items():
        with pytest.raises(RuntimeError, match=message) as refusal:
            call()
        assert refusal.type is RuntimeError, message
        usable()


@on_ranks(2)
def test_a_tensor_in_a_window(rank, size):
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    tensor = backend.allocate_tensor(1 << 18, dtype=torch.float32, device=torch.device("cpu")).fill_(rank + 1)
    dist.all_reduce(tensor)
    dist.destroy_process_group()
    assert tensor.eq(3).all(), "it outlives its group"
    with open("/proc/self/maps") as maps:
        assert any(line.startswith(f"{tensor.data_ptr():x}-") and " rw-s " in line for line in maps)


@on_ranks(2)
def test_a_forked_child_is_refused_and_harms_nothing(rank, size):
    dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()
    if (child := os.fork()) == 0:
        try:
            dist.barrier()
        except RuntimeError as error:
            dist.destroy_process_group()
            os._exit(7 if "forked" in str(error) else 1)
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    usable()


def signal_soon(number):
    threading.Timer(0.1, os.kill, (os.getpid(), number)).start()


@on_ranks(2)
def test_a_signal_handler_may_use_the_group(rank, size):
    """It does as one that saves a checkpoint on pre-emption."""
    signal.signal(signal.SIGTERM, lambda *_: usable())
    if rank == 0:
        signal_soon(signal.SIGTERM)
    else:
        time.sleep(0.4)
    dist.barrier()
    if rank == 1:
        usable()
    group = dist.new_group()
    if rank == 0:
        signal.signal(signal.SIGINT, lambda *_: dist.barrier(group))
        signal_soon(signal.SIGINT)
        with pytest.raises(RuntimeError, match="a handler of Ctrl-C cannot"):
            dist.barrier(group)
    group = dist.new_group()
    if rank == 0:
        signal.signal(signal.SIGINT, lambda *_: dist.destroy_process_group(group))
        signal_soon(signal.SIGINT)
        with pytest.raises(RuntimeError, match="was interrupted"):
            dist.barrier(group)
    usable()


@on_ranks(2)
def test_a_message_that_was_waited_for_keeps_nothing(rank, size):
    memory = Memory(1 << 20)
    alive = weakref.ref(memory)
    (dist.recv if rank else dist.send)(torch.frombuffer(memory, dtype=torch.uint8), 1 - rank)
    del memory
    assert alive() is None


@on_ranks(2)
def test_rank_0_may_come_late_to_a_monitored_barrier(rank, size):
    time.sleep(0 if rank else 1.4)
    dist.monitored_barrier(timeout=timedelta(seconds=30 if rank == 0 else 0.1))


@on_ranks(2)
def test_ctrl_c_ends_every_wait(rank, size):
    calls = [
        lambda group: dist.all_reduce(torch.ones(1), group=group),
        lambda group: dist.barrier(group, async_op=True).wait(timedelta(minutes=5)),
        lambda group: dist.recv(torch.ones(1), 1, group),
    ]
    for call in calls:
        group = dist.new_group()
        if rank == 0:
            signal_soon(signal.SIGINT)
            with pytest.raises(KeyboardInterrupt):
                call(group)
            group.abort()
        usable()


@on_ranks(2)
def test_ctrl_c_ends_a_destroy_and_leaves_its_send_alone(rank, size):
    group, data = dist.new_group(), torch.full((1 << 20,), rank)
    if rank == 0:
        dist.isend(data, 1, group)
        signal_soon(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            dist.destroy_process_group(group)
    dist.barrier()
    if rank == 1:
        dist.recv(data, 0, group)
    assert data.eq(0).all()


def mistype_the_backend(rank, size):
    os.environ["HALYARD_BACKEND"] = "cdua"
    with pytest.raises(ValueError, match=r"no backend .cdua. \(HALYARD_BACKEND\)"):
        dist.init_process_group("halyard", store=dist.HashStore(), rank=0, world_size=1)


def test_an_unknown_backend_is_refused():
    ranks.run(1, mistype_the_backend)


def loads_nothing(rank, size):
    assert "halyard" not in dist.Backend.default_device_backend_map.values()
    with open("/proc/self/maps") as maps:
        return "halyard" in dist.Backend.backend_list, "libhalyard" in maps.read(), "halyard.pytorch._build" in sys.modules


def test_importing_torch_registers_the_backend_and_loads_nothing():
    assert ranks.run(1, loads_nothing) == [(True, False, False)]
