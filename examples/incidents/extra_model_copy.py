"""Only rank 0 has a moving average of the weights."""

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
if rank == 0:
    average = torch.optim.swa_utils.AveragedModel(model.module)  # here
for _ in range(STEPS):
    update(model(torch.randn(64, WIDTH)).square().mean(), optimizer)
    if rank == 0:
        average.update_parameters(model.module)
