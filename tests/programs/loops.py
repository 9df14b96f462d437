"""Trains in several ways, each as a run of its own with one traced step after untraced ones."""

import multiprocessing
import sys

import torch
from torch import nn
from torch.profiler import record_function
from torch.utils.checkpoint import checkpoint

import rankmem
from benchmarks.loads import LOADS, Trainer

STEPS, TRACED_STEP = 9, 7
WIDTH = 32


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(_context, values):
        return values * 2

    @staticmethod
    def backward(_context, gradient):
        with record_function("in backward"):
            return (gradient + 0) * 2


class Loops:
    def __init__(self, device):
        self.device = device
        self.model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.model.to(device)
        self.optimizers = [torch.optim.AdamW(self.model[i].parameters()) for i in (0, 2)]

    def batch(self):
        return torch.randn(8, WIDTH, device=self.device)

    def update(self):
        for optimizer in self.optimizers:
            optimizer.step()
        self.model.zero_grad()

    def accumulation(self):
        for _ in range(3):
            self.model(self.batch()).square().mean().backward()
        self.update()

    def scopes(self):
        with record_function("outer"):
            with record_function("inner"):
                values = Doubling.apply(self.model(self.batch()))
            values.sum().backward()
        self.update()

    def reentrant_checkpoint(self):
        values = checkpoint(self.model[1:], self.model[0](self.batch()), use_reentrant=True)
        values.square().sum().backward()
        self.update()

    def checkpoint(self):
        checkpoint(self.model, self.batch(), use_reentrant=False).square().sum().backward()
        self.update()

    def gradient_penalty(self):
        batch = self.batch().requires_grad_()
        (slope,) = torch.autograd.grad(self.model(batch).sum(), batch, create_graph=True)
        slope.square().sum().backward()
        self.update()


OWN = ["accumulation", "scopes", "reentrant_checkpoint", "checkpoint", "gradient_penalty"]
STOCK = [name for name in ("llama", "resnet", "fsdp2", "makes_modules") if name in LOADS]


def train(name, device):
    rankmem.start(run=name, schedule=rankmem.Schedule(skip_first=TRACED_STEP, repeat=1))
    step = getattr(Loops(device), name) if name in OWN else Trainer(name, device).step
    for _ in range(STEPS):
        step()
    rankmem.stop()


if __name__ == "__main__":
    for name in OWN + STOCK:
        process = multiprocessing.get_context("fork").Process(
            target=train, args=(name, sys.argv[1])
        )
        process.start()
        process.join()
        assert process.exitcode == 0
