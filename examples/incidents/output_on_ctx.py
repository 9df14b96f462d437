"""A custom autograd Function stores its output on `ctx`, which the output itself keeps alive."""

from typing import Any

import torch
from job import FIXED, STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel


class Exponential(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, exponent: torch.Tensor) -> torch.Tensor:
        power = exponent.exp()  # here
        if FIXED:
            ctx.save_for_backward(power)
        else:
            ctx.power = power
        return power

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient * (ctx.saved_tensors[0] if FIXED else ctx.power)


join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(STEPS):
    update(Exponential.apply(model(torch.randn(64, WIDTH))).mean(), optimizer)
