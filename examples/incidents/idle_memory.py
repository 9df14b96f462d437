"""The checkpoint that the job has resumed from stays in a variable."""

import io

import torch
from job import FIXED, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
file = io.BytesIO()
torch.save(model.state_dict(), file)
file.seek(0)
checkpoint = torch.load(file)  # here
model.load_state_dict(checkpoint)
if FIXED:
    del checkpoint
for _ in range(6):
    update(model(torch.randn(64, WIDTH)).square().mean(), optimizer)
