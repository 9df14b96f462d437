"""Two ranks train with the habit named first, which looks like a problem and is none."""

import collections
import gc
import random
import sys

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
chance = random.Random(dist.get_rank())
model = nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 64))
parallel = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())


def train(length=256):
    optimizer.zero_grad()
    output = parallel(torch.randn(length, 64))
    loss = output.square().mean()
    loss.backward()
    optimizer.step()
    return output.detach(), loss


def warm_up_growth():
    kept = []
    for step in range(40):
        output, _ = train(min(64 * (step + 1), 1024))
        if step < 12:
            kept.append(output)


def lengths_that_keep_rising():
    for step in range(40):
        _output, _loss = train(64 + 32 * step)


def cache_of_the_latest():
    cache = collections.deque(maxlen=25)
    for _ in range(40):
        cache.append(train(chance.randrange(200, 300))[0])


def cache_by_length():
    masks = {}
    for _ in range(40):
        length = 200 + chance.randrange(12)
        if length not in masks:
            masks[length] = torch.ones(length, length, dtype=torch.bool)
        train(length)


def uniform_lengths():
    for _ in range(40):
        _output, _loss = train(chance.randrange(32, 1024))


def log_normal_lengths():
    for _ in range(40):
        _output, _loss = train(int(300 * chance.lognormvariate(0, 0.6)))


def regular_evaluation():
    for step in range(40):
        train()
        if step % 15 == 9 and dist.get_rank() == 0:
            with torch.no_grad():
                torch.cat([model(torch.randn(2048, 64)) for _ in range(3)]).mean().item()


def sums_that_are_reset():
    outputs, total = [], 0
    for step in range(40):
        if step % 14 == 0:
            outputs, total = [], 0
        output, loss = train()
        outputs.append(output)
        total += loss


def detached_losses_and_collected_cycles():
    losses = []
    for _ in range(40):
        output, loss = train()
        losses.append(loss.detach())
        cycle = [output]
        cycle.append(cycle)
        del cycle
        gc.collect(1)


def loader_workers():
    data = torch.utils.data.TensorDataset(torch.randn(20 * 256, 1024))
    loader = torch.utils.data.DataLoader(
        data, 256, shuffle=True, num_workers=2, multiprocessing_context="fork"
    )
    for _ in range(2):
        for (batch,) in loader:
            train(len(batch))


globals()[sys.argv[1]]()
dist.destroy_process_group()
