"""The whole batch goes through the model at once, and its activations are most of the peak."""

import torch
from job import FIXED, WIDTH, join, network

join()
model = network()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
microbatches = 2 if FIXED else 1
for _ in range(5):
    for _ in range(microbatches):
        loss = model(torch.randn(1536 // microbatches, WIDTH)).square().mean()  # here
        (loss / microbatches).backward()
    optimizer.step()
    optimizer.zero_grad()
