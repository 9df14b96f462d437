"""The batch is small, so the optimizer's scratch sets the peak."""

import torch
from job import FIXED, WIDTH, join, network
from torch.nn.parallel import DistributedDataParallel

join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters(), foreach=not FIXED, fused=FIXED)
for _ in range(6):
    model(torch.randn(128, WIDTH)).square().mean().backward()
    optimizer.step()  # here
    optimizer.zero_grad()
