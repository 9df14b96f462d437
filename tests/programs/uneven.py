"""Two ranks, of which the second leaks. A module's name is markup."""

import os

import torch
from torch import nn

import rankmem

NAME = "<img src=x onerror=alert(1)><b>&amp;"

model = nn.Sequential()
model.add_module(NAME, nn.Linear(512, 1024))
model.add_module("head", nn.Linear(1024, 8))
optimizer = torch.optim.Adam(model.parameters())
kept = []
for _ in range(20):
    model(torch.randn(256, 512)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if os.environ["RANK"] == "1":
        kept.append(torch.empty(2**18, dtype=torch.uint8))  # the leak
rankmem.stop()
