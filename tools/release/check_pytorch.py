"""Checks the torch.distributed backend on a GPU: a rank alone, and then beside a CPU rank.

With --cpu, all ranks are on the CPU. The exit status is 77 if this machine lacks something.
"""

import argparse
import copy
import os
import shlex
import shutil
import sys
import tempfile
from datetime import timedelta
from typing import NoReturn


def skip(reason: str) -> NoReturn:
    print(reason)
    sys.exit(77)


try:
    import torch
except ImportError as error:
    skip(f"{sys.executable} has no PyTorch ({error})")

import torch.distributed as dist  # noqa: E402
from torch.multiprocessing.spawn import spawn  # noqa: E402
from torch.nn.parallel import DistributedDataParallel  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import halyard.pytorch  # noqa: E402

COUNTS = (2, 1 << 10, 1 << 22)

live_graphs: list[object] = []  # they outlive the process group, as a server's do


def values(rank: int, count: int) -> torch.Tensor:
    return ((torch.arange(count) + 17 * rank) % 1021).float()


def late(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Returns a copy that the current stream fills only after some work, so that a call which is not ordered on it reads NaN."""
    source = tensor.to(device)
    result = torch.full_like(source, torch.nan)
    if device.type != "cpu":
        square = torch.ones(4096, 4096, device=device)
        for _ in range(4):
            square = square @ square
    return result.copy_(source)


def collectives(rank: int, size: int, device: torch.device) -> None:
    for count in COUNTS:
        inputs = [values(r, count) for r in range(size)]
        total = torch.stack(inputs).sum(0)

        data = late(inputs[rank], device)
        dist.all_reduce(data)
        assert torch.equal(data.cpu(), total), f"all_reduce of {count}"

        for root in range(size):
            data = late(inputs[rank], device)
            dist.broadcast(data, root)
            assert torch.equal(data.cpu(), inputs[root]), f"broadcast of {count} from {root}"

        gathered = [torch.empty(count, device=device) for _ in range(size)]
        dist.all_gather(gathered, late(inputs[rank], device))
        assert torch.equal(torch.cat(gathered).cpu(), torch.cat(inputs)), f"all_gather of {count}"

        data = torch.empty(count // size, device=device)
        dist.reduce_scatter(data, list(late(inputs[rank], device).chunk(size)))
        assert torch.equal(data.cpu(), total.chunk(size)[rank]), f"reduce_scatter of {count}"

        data = torch.empty(count, device=device)
        dist.all_to_all_single(data, late(inputs[rank], device))
        assert torch.equal(data.cpu(), torch.cat([each.chunk(size)[rank] for each in inputs])), f"all_to_all_single of {count}"


def side_stream(rank: int, size: int, device: torch.device) -> None:
    module = torch.get_device_module(device)
    with module.stream(module.Stream()):
        collectives(rank, size, device)


def asynchronous(rank: int, size: int, device: torch.device) -> None:
    posted = []
    for count in COUNTS:
        data = late(values(rank, count), device)
        posted.append((count, data, dist.all_reduce(data, async_op=True)))
    for count, data, work in reversed(posted):
        work.wait()
        assert torch.equal(data.cpu(), torch.stack([values(r, count) for r in range(size)]).sum(0)), f"all_reduce of {count}"


def graph(rank: int, size: int, device: torch.device) -> None:
    """Beside a CPU rank, the call is refused and the capture stays valid."""
    source = values(rank, 1 << 10).to(device)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        doubled, gathered = source * 2, torch.empty(size, len(source), device=device)
        if size == 1:
            work = dist.all_gather(list(gathered), source + 1, async_op=True)
            dist.all_reduce(doubled)
            work.wait()
            result = dist.all_reduce(doubled + gathered[0], async_op=True).get_future().wait()[0].clone()
        try:
            dist.barrier() if size == 1 else dist.all_reduce(doubled)
        except RuntimeError as error:
            refusal = str(error)
        else:
            refusal = "it was not refused"
    assert "cannot be captured" in refusal, refusal
    for step in range(100):
        expected = values(step, len(source))
        source.copy_(expected)
        captured.replay()
        assert torch.equal(doubled.cpu(), 2 * expected), f"replay {step}"
        if size == 1:
            assert torch.equal(result.cpu(), 3 * expected + 1), f"replay {step}"
            dist.all_reduce(source)
    live_graphs.append(captured)


def sends(rank: int, size: int, device: torch.device) -> None:
    peer = size - 1 - rank
    for count in COUNTS:
        received = torch.empty(count, device=device)
        for sender in range(size):
            if rank == sender:
                dist.send(late(values(rank, count), device), peer)
            else:
                dist.recv(received, peer)
        assert torch.equal(received.cpu(), values(peer, count)), f"recv of {count}"

        received = torch.empty(count, device=device)
        batch = [dist.P2POp(dist.isend, late(values(rank, count), device), peer), dist.P2POp(dist.irecv, received, peer)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        assert torch.equal(received.cpu(), values(peer, count)), f"batch_isend_irecv of {count}"


def training(rank: int, size: int, device: torch.device) -> None:
    def losses(model: torch.nn.Module, batches: torch.Tensor) -> torch.Tensor:
        optimizer, found = torch.optim.SGD(model.parameters(), lr=0.5), []
        for batch in batches:
            optimizer.zero_grad()
            loss = (model(batch) - batch).square().mean()
            loss.backward()
            optimizer.step()
            found.append(loss.detach())
        return torch.stack(found)

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Tanh(), torch.nn.Linear(256, 64))
    batches = torch.randn(5, 16, 64)
    shared = losses(DistributedDataParallel(copy.deepcopy(model).to(device)), batches.chunk(size, 1)[rank].to(device))
    dist.all_reduce(shared)
    assert_close(shared.cpu() / size, losses(model, batches), rtol=1e-4, atol=0)


def run_rank(rank: int, devices: list[str], store: str) -> None:
    size, device = len(devices), torch.device(devices[rank])
    if device.type == "cpu":
        os.environ["HALYARD_BACKEND"] = "host"
    else:
        torch.accelerator.set_device_index(device)
    halyard.pytorch.register()  # the kit's package is not installed, so it has no entry point
    dist.init_process_group("halyard", f"file://{store}", timedelta(seconds=60), size, rank)
    for check in (collectives, side_stream, asynchronous, graph, sends, training):
        if (check is not sends or size > 1) and (check is not graph or device.type == "cuda"):
            check(rank, size, device)
            print(f"pass {check.__name__}: rank {rank} of {size}, on {device}\n", end="", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true")
    if parser.parse_args().cpu:
        first = "cpu"
    elif torch.__version__ < "2.10":
        skip(f"PyTorch {torch.__version__} is older than 2.10")
    elif torch.accelerator.is_available():
        first = f"{torch.accelerator.current_accelerator()}:0"
    else:
        skip(f"PyTorch {torch.__version__} sees no GPU")
    compiler = shlex.split(os.environ.get("CXX") or "c++")[0]
    if not shutil.which(compiler):
        skip(f"there is no {compiler} to build the backend with; CXX names another")

    print(f"PyTorch {torch.__version__}", flush=True)
    for devices in ([first], [first, "cpu"]):
        with tempfile.TemporaryDirectory() as folder:
            spawn(run_rank, (devices, f"{folder}/store"), len(devices))


if __name__ == "__main__":
    main()
