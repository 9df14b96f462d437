"""On rank 1, a logging thread keeps a copy of all that it is given."""

import queue
import threading

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
inbox: queue.Queue[torch.Tensor] = queue.Queue()
logged = []


def log() -> None:
    while True:
        logged.append(inbox.get().clone())  # here
        inbox.task_done()


threading.Thread(target=log, daemon=True).start()
for _ in range(STEPS):
    inbox.join()
    output = model(torch.randn(64, WIDTH))
    if rank == 1:
        inbox.put(output.detach())
    update(output.square().mean(), optimizer)
