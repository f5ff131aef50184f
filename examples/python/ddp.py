"""Fits a line with DistributedDataParallel over Halyard.

torchrun --standalone --nproc-per-node 2 ddp.py
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("halyard")
rank = dist.get_rank()
torch.manual_seed(rank)  # each rank draws its own samples

model = DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    x = torch.randn(32, 1)
    optimizer.zero_grad()
    (model(x) - (3 * x + 2)).square().mean().backward()
    optimizer.step()

slope, intercept = (parameter.item() for parameter in model.parameters())
print(f"rank {rank} of {dist.get_world_size()}: y = {slope:.2f} x + {intercept:.2f}\n", end="")
dist.destroy_process_group()
