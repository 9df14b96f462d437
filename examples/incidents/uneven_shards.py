"""ZeRO deals out whole tensors, so the embedding's state all goes to rank 0."""

import torch
from job import STEPS, WIDTH, join, network
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

join()
model = DistributedDataParallel(torch.nn.Sequential(torch.nn.Embedding(16_000, WIDTH), network()))
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, fused=True)
for _ in range(STEPS):
    model(torch.randint(16_000, (64,))).square().mean().backward()
    optimizer.step()  # here
    optimizer.zero_grad()
