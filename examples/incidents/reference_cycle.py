"""A record of each step refers to itself, so only the garbage collector can free its tensor."""

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel


class Record:
    def __init__(self, output: torch.Tensor) -> None:
        self.scores = output.detach().softmax(-1)  # here
        self.on_done = self.report
        self.notes = [[] for _ in range(100)]  # enough objects to make the collector run

    def report(self) -> None:
        print(self.scores.max())


join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(STEPS):
    output = model(torch.randn(256, WIDTH))
    update(output.square().mean(), optimizer)
    Record(output)
