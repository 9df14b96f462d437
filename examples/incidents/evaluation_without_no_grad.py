"""Rank 0 evaluates without `no_grad`, so each loss that it keeps has all its activations."""

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
losses = []
for step in range(STEPS):
    update(model(torch.randn(64, WIDTH)).square().mean(), optimizer)
    if rank == 0 and step % 5 == 4:
        losses.append(model.module(torch.randn(64, WIDTH)).square().mean())  # here
