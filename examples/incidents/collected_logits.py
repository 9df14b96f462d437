"""The evaluation keeps all logits until its end, though the accuracy needs only their argmax."""

import torch
from job import FIXED, STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel


@torch.no_grad()
def evaluate() -> float:
    outputs = []
    for _ in range(30):
        logits = model.module(torch.randn(64, WIDTH))  # here
        outputs.append(logits.argmax(1) if FIXED else logits)
    classes = torch.cat(outputs) if FIXED else torch.cat(outputs).argmax(1)
    return (classes == 0).float().mean().item()


join()
model = DistributedDataParallel(network().append(torch.nn.Linear(WIDTH, 16 * WIDTH)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(STEPS):
    update(model(torch.randn(64, WIDTH)).square().mean(), optimizer)
    if step % 15 == 9:
        evaluate()
