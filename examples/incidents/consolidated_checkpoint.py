"""For a checkpoint after step 20, rank 0 gathers every rank's optimizer state."""

import io

import torch
import torch.distributed as dist
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())


def save() -> None:
    shards = []
    for state in optimizer.state.values():
        for tensor in state.values():
            ranks = range(dist.get_world_size() if rank == 0 else 0)
            shards.append([torch.empty_like(tensor) for _ in ranks])  # here
            dist.gather(tensor, shards[-1] or None)
    torch.save(shards, io.BytesIO())


for step in range(STEPS):
    update(model(torch.randn(64, WIDTH)).square().mean(), optimizer)
    if step == 20:
        save()
