"""Rank 1 loads too much in step 5. Here it stands in for the kernel, and kills itself."""

import os
import signal

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
for step in range(STEPS):
    if (rank, step) == (1, 5):
        table = torch.ones(2**24)  # here
        os.kill(os.getpid(), signal.SIGKILL)
    update(model(torch.randn(64, WIDTH)).square().mean(), optimizer)
