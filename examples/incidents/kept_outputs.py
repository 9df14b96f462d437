"""Rank 0 keeps every output, for a metric that it means to compute at the end."""

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
outputs = []
for _ in range(STEPS):
    output = model(torch.randn(64, WIDTH))
    update(output.square().mean(), optimizer)
    if rank == 0:
        outputs.append(output.detach().softmax(-1))  # here
