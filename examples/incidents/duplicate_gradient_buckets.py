"""The gradients exist twice: in `.grad`, and in DDP's buckets."""

import torch
from job import FIXED, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

join()
model = DistributedDataParallel(network(), gradient_as_bucket_view=FIXED)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(6):
    loss = model(torch.randn(16, WIDTH)).square().mean()  # here
    update(loss, optimizer)
