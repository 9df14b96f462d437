"""A variable keeps the logits through the backward pass, which does not need them."""

import torch
from job import FIXED, WIDTH, join, update

join()
model = torch.nn.Linear(WIDTH, 2000)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(6):
    logits = model(torch.randn(512, WIDTH))  # here
    loss = torch.nn.functional.cross_entropy(logits, torch.randint(2000, (512,)))
    if FIXED:
        del logits
    update(loss, optimizer)
