"""Both ranks have all of Adam's state."""

import torch
from job import FIXED, WIDTH, join, network
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

join()
model = DistributedDataParallel(network())
if FIXED:
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
else:
    optimizer = torch.optim.AdamW(model.parameters())
for _ in range(6):
    model(torch.randn(64, WIDTH)).square().mean().backward()
    optimizer.step()  # here
    optimizer.zero_grad()
