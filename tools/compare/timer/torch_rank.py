"""One of two ranks of the torch rows. Its arguments are BACKEND STORE_FILE RANK.

It answers each line "OPERATION BYTES" with the median microseconds of a call, and ends if a result is wrong.
"""

import copy
import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

WARM_UP_SECONDS, TIMED_SECONDS, LEAST_CALLS = 0.03, 0.25, 7

backend, store, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])


class Case(NamedTuple):
    call: Callable[[], object]
    # Makes one call on new data, from a seed that both ranks share.
    is_right: Callable[[int], bool]


def exchange(
    source: torch.Tensor, result: torch.Tensor, call: Callable[[], object], expected: Callable[[torch.Tensor], torch.Tensor]
) -> Case:
    """expected is given both ranks' sources, as rows of integers whose sums are exact."""

    def is_right(seed: int) -> bool:
        count, period = len(source), 8191
        drawn = torch.randint(1 << 20, (2, period), generator=torch.Generator().manual_seed(seed)).float()
        sources = drawn.repeat(1, count // period + 1)[:, :count]
        result.fill_(-1)
        source.copy_(sources[rank])
        call()
        return torch.equal(result, expected(sources))

    return Case(call, is_right)


def all_reduce(count: int) -> Case:
    data = torch.zeros(count)
    return exchange(data, data, lambda: dist.all_reduce(data), lambda both: both[0] + both[1])


def broadcast(count: int) -> Case:
    data = torch.zeros(count)
    return exchange(data, data, lambda: dist.broadcast(data, 1), lambda both: both[1])


def all_gather(count: int) -> Case:
    part, whole = torch.zeros(count // 2), torch.zeros(count)
    return exchange(part, whole, lambda: dist.all_gather_single(whole, part), lambda both: both.flatten())


def reduce_scatter(count: int) -> Case:
    whole, part = torch.zeros(count), torch.zeros(count // 2)
    return exchange(whole, part, lambda: dist.reduce_scatter_single(part, whole), lambda both: both.chunk(2, 1)[rank].sum(0))


def alltoall(count: int) -> Case:
    source, result = torch.zeros(count), torch.zeros(count)
    return exchange(source, result, lambda: dist.all_to_all_single(result, source), lambda both: both.chunk(2, 1)[rank].flatten())


def send_recv(count: int) -> Case:
    source, result = torch.zeros(count), torch.zeros(count)

    def ping() -> None:
        dist.send(source, 1)
        dist.recv(result, 1)

    def pong() -> None:
        dist.recv(result, 0)
        dist.send(source, 0)

    return exchange(source, result, (ping, pong)[rank], lambda both: both[1 - rank])


def ddp(count: int) -> Case:
    """A training step of square layers on a batch so small that the gradients' exchange matters."""
    width, samples = 1024, 4
    network = torch.nn.Sequential()
    for _ in range(count // (width * width)):
        layer = torch.nn.Linear(width, width, bias=False)
        torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        network.extend(torch.nn.Sequential(layer, torch.nn.Tanh()))
    single, parallel = copy.deepcopy(network), DistributedDataParallel(network)
    optimizer, batches = torch.optim.SGD(parallel.parameters(), lr=1e-3), torch.zeros(2, samples, width)

    def backward(model: torch.nn.Module, batch: torch.Tensor) -> None:
        model.zero_grad()
        (width * model(batch).square().mean()).backward()

    def step() -> None:
        backward(parallel, batches[rank])
        optimizer.step()

    def is_right(seed: int) -> bool:
        batches.normal_(generator=torch.Generator().manual_seed(seed))
        single.load_state_dict(network.state_dict())
        backward(single, batches)
        step()
        return all(
            ours.grad is not None and right.grad is not None and torch.dist(ours.grad, right.grad) <= 1e-4 * right.grad.norm()
            for ours, right in zip(network.parameters(), single.parameters(), strict=True)
        )

    return Case(step, is_right)


@functools.cache
def case(operation: str, size: int) -> Case:
    makers = {make.__name__: make for make in (all_reduce, broadcast, all_gather, reduce_scatter, alltoall, send_recv, ddp)}
    made = makers[operation](size // 4)
    verify(made, 0)
    return made


def verify(timed: Case, seed: int) -> None:
    if not timed.is_right(seed):
        sys.exit(f"{backend} gave rank {rank} a wrong result")


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def warm_up(call: Callable[[], object]) -> int:
    """Returns how many calls to time. The backends differ so much that one count would not suit both."""
    calls = 1
    while True:
        spent = torch.tensor(sum(seconds(call) for _ in range(calls)))
        dist.all_reduce(spent, dist.ReduceOp.MAX)
        if spent > WARM_UP_SECONDS:
            return max(LEAST_CALLS, int(calls * TIMED_SECONDS / spent))
        calls *= 2


dist.init_process_group(backend, f"file://{store}", world_size=2, rank=rank)
for number, request in enumerate(sys.stdin, 1):
    operation, size = request.split()
    timed = case(operation, int(size))
    times = [seconds(timed.call) for _ in range(warm_up(timed.call))]
    dist.barrier()  # or one rank's check would take time from the other's last calls
    verify(timed, number)
    print(1e6 * statistics.median(times), flush=True)
