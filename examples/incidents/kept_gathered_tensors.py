"""Every rank gathers the others' outputs, and adds them to one ever longer tensor."""

import torch
import torch.distributed as dist
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
history = torch.empty(0, WIDTH)
for _ in range(STEPS):
    output = model(torch.randn(64, WIDTH))
    update(output.square().mean(), optimizer)
    gathered = [torch.empty_like(output) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, output.detach())
    history = torch.cat([history, *gathered])  # here
