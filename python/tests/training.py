"""A small transformer, trained in each of PyTorch's parallel ways. Each way returns the losses of the whole batches."""

import os
from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

VOCABULARY, WIDTH, HEAD, LENGTH, BLOCKS, BATCH, STEPS = 23, 32, 8, 8, 4, 8, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x):
        normed = self.attention_norm(x)
        heads = [project(normed).unflatten(2, (-1, HEAD)).transpose(1, 2) for project in (self.query, self.key, self.value)]
        x = x + self.mix(F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


def transformer(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *(Block() for _ in range(BLOCKS)), nn.Linear(WIDTH, VOCABULARY))


def blocks(model):
    return list(model)[1:-1]


def batches(part=0, parts=1):
    """Returns that part of each step's batch."""
    starts = torch.randint(VOCABULARY, (STEPS, BATCH, 1), generator=torch.Generator().manual_seed(1))
    return ((starts + torch.arange(LENGTH + 1)) % VOCABULARY).chunk(parts, 1)[part]


def loss_of(logits, targets):
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def optimizer_of(model):
    """Unlike Adam, SGD shows a gradient that is wrong by a factor."""
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def train(model, tokens, optimizer=None):
    optimizer, losses = optimizer or optimizer_of(model), []
    for batch in tokens:
        optimizer.zero_grad()
        loss = loss_of(model(batch[:, :-1]), batch[:, 1:])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def averaged(losses):
    mean = torch.tensor(losses)
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    return mean.tolist()


def single():
    return train(transformer(), batches())


def ddp(rank, size):
    model = DistributedDataParallel(transformer(seed=rank), bucket_cap_mb=0.02)  # rank 0's weights must reach the others
    loader = DataLoader(batches(rank, size), batch_size=None, num_workers=2, multiprocessing_context="fork")
    return averaged(train(model, loader))


def ddp_in_a_window(rank, size):
    with mock.patch.dict(os.environ, DDP_DISABLE_COMM_MEM="0"):
        model = DistributedDataParallel(transformer(), gradient_as_bucket_view=True)
        losses = train(model, batches(rank, size))
    assert all("memfd:" in _mapping_of(parameter.grad.data_ptr()) for parameter in model.parameters())
    return averaged(losses)


def _mapping_of(address):
    with open("/proc/self/maps") as mappings:
        for mapping in mappings:
            start, end = (int(bound, 16) for bound in mapping.split()[0].split("-"))
            if start <= address < end:
                return mapping


def sharded(model, mesh):
    for module in (*blocks(model), model):
        fully_shard(module, mesh=mesh)
    return model


def split(model, mesh):
    for block in blocks(model):
        by_column = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
        parallelize_module(block, mesh, by_column | {"mix": RowwiseParallel(), "down": RowwiseParallel()})
    return model


def fsdp(rank, size):
    return averaged(train(sharded(transformer(), init_device_mesh("cpu", (size,))), batches(rank, size)))


def tensor_parallel(rank, size):
    return train(split(transformer(), init_device_mesh("cpu", (size,))), batches())


def fsdp_and_tensor_parallel(rank, size):
    mesh = init_device_mesh("cpu", (size // 2, 2), mesh_dim_names=("data", "tensor"))
    model = sharded(split(transformer(), mesh["tensor"]), mesh["data"])
    return averaged(train(model, batches(mesh["data"].get_local_rank(), size // 2)))


def pipeline(rank, size):
    cuts = [0, *range(1 + BLOCKS // size, BLOCKS + 1, BLOCKS // size), None]
    layers = transformer()[cuts[rank] : cuts[rank + 1]]
    schedule = Schedule1F1B(PipelineStage(layers, rank, size, torch.device("cpu")), n_microbatches=4, loss_fn=loss_of)
    optimizer, losses = optimizer_of(layers), torch.zeros(STEPS)
    for step, batch in enumerate(batches()):
        optimizer.zero_grad()
        if rank == size - 1:
            parts = []
            schedule.step(target=batch[:, 1:], losses=parts)
            losses[step] = torch.stack(parts).mean().item()
        else:
            schedule.step(*([batch[:, :-1].contiguous()] if rank == 0 else []))
        optimizer.step()
    dist.broadcast(losses, size - 1)
    return losses.tolist()


WAYS = [ddp, ddp_in_a_window, fsdp, tensor_parallel, pipeline]
WAYS_OF_FOUR = [*WAYS, fsdp_and_tensor_parallel]


def in_each_way(rank, size, ways):
    return {way.__name__: way(rank, size) for way in ways}
