"""The data was sorted by length before it was sharded, so rank 1 has the long samples."""

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(STEPS):
    length = int(torch.randint(200, 400, ())) + 400 * rank
    loss = model(torch.randn(length, WIDTH)).square().mean()  # here
    update(loss, optimizer)
