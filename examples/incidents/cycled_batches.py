"""`itertools.cycle` stores every batch that the loader's worker has made, to repeat it later."""

import itertools

import torch
from job import FIXED, STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel

join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
samples = torch.utils.data.TensorDataset(torch.randn(64 * STEPS, WIDTH))
loader = torch.utils.data.DataLoader(samples, 64, num_workers=1, multiprocessing_context="fork")
batches = (batch for _ in itertools.count() for batch in loader)
for (batch,) in itertools.islice(batches if FIXED else itertools.cycle(loader), STEPS):  # here
    update(model(batch).square().mean(), optimizer)
