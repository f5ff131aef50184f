"""Seeded random calls, made on Halyard and on Gloo with the same tensors."""

import os
import random
import warnings

import pytest
import ranks
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

CASES = int(os.environ.get("DIFFERENTIAL_CASES", "600"))
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
SHAPES = [(), (0,), (1,), (7,), (3, 5), (2, 0, 4), (2, 3, 4, 5), (2100,), (257, 131), (300_001,)]


def strided(values, layout):
    """Returns the same values in other memory."""
    if values.dim() == 0 or layout == "contiguous":
        return values.clone()
    if layout == "offset":
        return values.new_empty(values.numel() + 1)[1:].view(values.shape).copy_(values)
    if layout == "transposed":
        return values.transpose(0, -1).contiguous().transpose(0, -1).clone(memory_format=torch.preserve_format)
    return values.new_zeros((*values.shape, 3))[..., 1].copy_(values)


def as_real(tensors):
    if isinstance(tensors, list):
        return [as_real(tensor) for tensor in tensors]
    return torch.view_as_real(tensors) if tensors.is_complex() else tensors


class Case:
    """Gloo gets contiguous and real tensors: it reads some others' memory as it lies, and refuses complex ones in some calls."""

    def __init__(self, seed, group, is_gloo):
        self.shared, self.group, self.is_gloo = random.Random(seed), group, is_gloo
        self.rank, self.size = group.rank(), group.size()
        self.own = random.Random(f"{seed} {self.rank}")
        self.root = self.shared.randrange(self.size)
        self.dtype = self.shared.choice([*INTEGERS, *FLOATS, *COMPLEX, torch.bool])
        self.shape = self.shared.choice(SHAPES)
        ops = [ReduceOp.SUM]
        if self.dtype not in COMPLEX:
            ops += [ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
        if self.dtype in INTEGERS:
            ops += [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
        self.op = self.shared.choice(ops)
        self.options = {"group": group, "async_op": self.own.random() < 0.5}

    def tensor(self, shape=None):
        generator = torch.Generator().manual_seed(self.own.getrandbits(32))
        shape = self.shape if shape is None else shape
        if self.dtype.is_floating_point or self.dtype.is_complex:
            values = torch.randn(shape, generator=generator, dtype=self.dtype)
        else:
            values = torch.randint(0, 2 if self.dtype == torch.bool else 100, shape, generator=generator).to(self.dtype)
        layout = self.own.choice(["contiguous", "contiguous", "offset", "transposed", "gaps"])
        return as_real(values) if self.is_gloo else strided(values, layout)

    def tensors(self, count=None):
        return [self.tensor() for _ in range(count or self.size)]

    def stacked(self):
        return self.tensor((self.size * (self.shape or (1,))[0], *self.shape[1:]))

    def block(self):
        return self.tensor(self.shape or (1,))


def finish(work, result):
    if work is not None:
        work.wait()
    return result


def all_reduce(c):
    tensor = c.tensor()
    return finish(dist.all_reduce(tensor, c.op, **c.options), tensor)


def all_reduce_coalesced(c):
    tensors = [c.tensor(c.shared.choice(SHAPES[1:])) for _ in range(c.shared.randint(1, 5))]
    return finish(dist.all_reduce_coalesced(tensors, c.op, **c.options), tensors)


def all_reduce_sparse(c):
    c.dtype = c.shared.choice([torch.float32, torch.float64, torch.int64])
    dense = c.tensor((9, 4, 3)) * (torch.arange(9) % 4 < c.own.randrange(4)).view(9, 1, 1)
    tensor = dense.to_sparse(c.shared.randint(1, 3))
    work = dist.all_reduce(tensor, group=c.group, async_op=True)
    return [result.to_dense() for result in (*work.get_future().wait(), tensor)]


def reduce(c):
    tensor = c.tensor()
    before = tensor.clone()
    finish(dist.reduce(tensor, op=c.op, group_dst=c.root, **c.options), None)
    return before if c.is_gloo and c.rank != c.root else tensor  # Gloo leaves partial sums there


def broadcast(c):
    tensor = c.tensor()
    return finish(dist.broadcast(tensor, group_src=c.root, **c.options), tensor)


def all_gather(c):
    outputs = c.tensors()
    return finish(dist.all_gather(outputs, c.tensor(), **c.options), outputs)


def all_gather_into_tensor(c):
    output = c.stacked()
    return finish(dist.all_gather_into_tensor(output, c.block(), **c.options), output)


def all_gather_coalesced(c):
    shapes = [c.shared.choice(SHAPES[2:5]) for _ in range(3)]
    outputs = [[c.tensor(shape) for shape in shapes] for _ in range(c.size)]
    return finish(dist.all_gather_coalesced(outputs, [c.tensor(shape) for shape in shapes], **c.options), outputs)


def gather(c):
    outputs = c.tensors() if c.rank == c.root else None
    return finish(dist.gather(c.tensor(), outputs, group_dst=c.root, **c.options), outputs or [])


def scatter(c):
    output = c.tensor()
    return finish(dist.scatter(output, c.tensors() if c.rank == c.root else None, group_src=c.root, **c.options), output)


def reduce_scatter(c):
    output, inputs = c.tensor(), c.tensors()
    return finish(dist.reduce_scatter(output, inputs, c.op, **c.options), [output, inputs])


def reduce_scatter_tensor(c):
    output, whole = c.block(), c.stacked()
    return finish(dist.reduce_scatter_tensor(output, whole, c.op, **c.options), [output, whole])


def all_to_all_single(c):
    output = c.stacked()
    return finish(dist.all_to_all_single(output, c.stacked(), **c.options), output)


def all_to_all_uneven(c):
    rows = [[c.shared.choice([0, 1, 5, 3000]) for _ in range(c.size)] for _ in range(c.size)]
    sent, received = rows[c.rank], [row[c.rank] for row in rows]
    output = c.tensor((sum(received), 3))
    return finish(dist.all_to_all_single(output, c.tensor((sum(sent), 3)), received, sent, **c.options), output)


def ring(c):
    sent, received, tag = c.tensor(), c.tensor(), c.shared.randrange(1 << 20)
    if c.size > 1:
        send = dist.P2POp(dist.isend, sent, group=c.group, tag=tag, group_peer=(c.rank + 1) % c.size)
        recv = dist.P2POp(dist.irecv, received, group=c.group, tag=tag, group_peer=(c.rank - 1) % c.size)
        for work in dist.batch_isend_irecv([send, recv]):
            work.wait()
    return received


CALLS = [
    *(all_reduce, all_reduce_coalesced, all_reduce_sparse, reduce, broadcast, all_gather, all_gather_into_tensor, all_gather_coalesced),
    *(gather, scatter, reduce_scatter, reduce_scatter_tensor, all_to_all_single, all_to_all_uneven, ring),
]


def compare(rank, size, transport):
    warnings.simplefilter("ignore", FutureWarning)
    memberships = [list(range(size)), [0, size - 1], [size - 1], list(range(1, size))]
    twins = [(dist.new_group(members), dist.new_group(members, backend="gloo"), members) for members in memberships]
    twins.append((dist.group.WORLD, twins[0][1], memberships[0]))
    compared = set()
    for seed in range(CASES):
        picker = random.Random(f"{size} {seed} {transport}")
        call, (ours, theirs, members), case_seed = picker.choice(CALLS), picker.choice(twins), picker.getrandbits(32)
        if rank not in members:
            continue
        case = Case(case_seed, ours, False)
        description = f"{call.__name__} of {case.dtype} {case.shape} with {case.op} among {members}, seed {seed}"
        got, want = as_real(call(case)), call(Case(case_seed, theirs, True))
        reduces = "reduce" in call.__name__ and (case.dtype.is_floating_point or case.dtype.is_complex)
        rounding = 4 * size * torch.finfo(case.dtype).eps if reduces else 0
        torch.testing.assert_close(got, want, rtol=rounding, atol=rounding, msg=lambda text, case=description: f"{case}: {text}")
        compared.add(call.__name__)
    return compared


@pytest.mark.parametrize(("size", "transport"), [(2, ""), (4, ""), (3, "tcp")])
def test_no_result_differs_from_gloos(size, transport):
    compared = ranks.run_in_group(size, compare, transport, environment={"HALYARD_TRANSPORT": transport})
    assert compared[-1] == {call.__name__ for call in CALLS}
