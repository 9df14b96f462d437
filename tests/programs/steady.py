"""Trains with sizes that change from step to step, and prints a digest of its losses.

It runs the number of steps named first or, with 0, until a line comes on standard input.
"""

import hashlib
import itertools
import select
import sys

import torch
from reporting import report

steps, pause = int(sys.argv[1]), float(sys.argv[2]) if len(sys.argv) > 2 else 0.01
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
losses = hashlib.sha256()


def train(step):
    model.zero_grad()
    loss = model(torch.randn(1 + step * 7 % 23, 16)).square().mean()
    loss.backward()
    with torch.no_grad():  # an optimizer would import torch._dynamo, which takes seconds
        for parameter in model.parameters():
            parameter -= 0.01 * parameter.grad
    losses.update(loss.item().hex().encode())


if __name__ == "__main__":
    import rankmem

    for step in range(steps) if steps else itertools.count():
        train(step)
        rankmem.step()
        if not steps and select.select([sys.stdin], [], [], pause)[0]:
            break
    report(steps=step + 1)
    print(losses.hexdigest())
