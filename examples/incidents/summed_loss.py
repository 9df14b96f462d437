"""The running total has each step's graph, though no tensor grows."""

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
total = torch.zeros(())
for _ in range(STEPS):
    loss = model(torch.randn(64, WIDTH)).square().mean()
    update(loss / 4, optimizer)
    total += loss  # here
