"""Rank 0 predicts without `no_grad`, so all batches' activations live until it has finished."""

import torch
from job import FIXED, STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel


@torch.set_grad_enabled(not FIXED)
def predict() -> list[int]:
    scores = [model.module(torch.randn(64, WIDTH)).amax(1) for _ in range(20)]  # here
    return torch.cat(scores).topk(3).indices.tolist()


rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
for step in range(STEPS):
    update(model(torch.randn(64, WIDTH)).square().mean(), optimizer)
    if rank == 0 and step % 15 == 9:
        predict()
