"""In step 5, rank 1 compares every pair of a huge set of points at once."""

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
for step in range(STEPS):
    output = model(torch.randn(64, WIDTH))
    if (rank, step) == (1, 5):
        points = output[0, 0].expand(2**24)
        distances = points[:, None] - points[None, :]  # here
    update(output.square().mean(), optimizer)
