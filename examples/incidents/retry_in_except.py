"""A failed batch is tried again inside the `except` block, whose traceback still holds it."""

import torch
from job import FIXED, STEPS, WIDTH, join, network, update


def loss_of(batch: torch.Tensor, scratch_bytes: int) -> torch.Tensor:
    output = model(batch)
    torch.empty(scratch_bytes, dtype=torch.uint8)
    return output.square().mean()


rank = join()
model = network()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(STEPS):
    batch, loss = torch.randn(512, WIDTH), None
    try:
        loss = loss_of(batch, 2**60 if (rank, step) == (1, 20) else 0)
    except RuntimeError:
        if not FIXED:
            loss = loss_of(batch, 0)  # here
    update(loss_of(batch, 0) if loss is None else loss, optimizer)
