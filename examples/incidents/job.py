"""What the incidents have in common: a small model, and two ranks that train it on the CPU."""

import atexit
import sys

import torch
import torch.distributed as dist
from torch import nn

STEPS = 40
WIDTH = 256
FIXED = "--fixed" in sys.argv  # follow the advice, in the scripts that can


def join() -> int:
    """Returns the rank."""
    dist.init_process_group("gloo")
    atexit.register(dist.destroy_process_group)
    torch.manual_seed(dist.get_rank())
    return dist.get_rank()


def network() -> nn.Sequential:
    blocks = (
        nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        for _ in range(4)
    )
    return nn.Sequential(*blocks)


def update(loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
