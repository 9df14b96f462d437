"""In step 25, rank 1 meets a sample that is far longer than any other."""

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
for step in range(STEPS):
    length = 4000 if (rank, step) == (1, 25) else int(torch.randint(200, 400, ()))
    loss = model(torch.randn(length, WIDTH)).square().mean()  # here
    update(loss, optimizer)
