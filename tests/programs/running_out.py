"""Trains a small model on a GPU with little room, in the way that the options say.

A step needs three times the size of the hidden layer, in backward, and little else.
"""

import argparse
import os

import torch
from neighbour import start_neighbour
from torch import nn

MIB = 2**20

parser = argparse.ArgumentParser()
parser.add_argument("hidden_mib", type=int, nargs="+", help="the hidden layer's size in each step")
parser.add_argument("--split", action="store_true", help="splits the cache into four pieces first")
parser.add_argument("--keep", action="store_true", help="keeps each step's hidden layer")
parser.add_argument("--halve", action="store_true", help="halves a batch that does not fit")
parser.add_argument("--neighbour-in", type=int, help="another process fills the GPU in this step")
parser.add_argument("--snapshot", help="dumps a snapshot to this file at the end")
options = parser.parse_args()

if limit_mib := os.environ.get("LIMIT_MIB"):
    torch.cuda.set_per_process_memory_fraction(int(limit_mib) * MIB / torch.cuda.mem_get_info()[1])
if options.snapshot:
    torch.cuda.memory._record_memory_history(stacks="python")


if options.split:
    torch.empty(1900, MIB, dtype=torch.uint8, device="cuda")
    scratch, tables = [], []
    for _ in range(4):
        scratch.append(torch.empty(440, MIB, dtype=torch.uint8, device="cuda"))
        tables.append(torch.empty(35, MIB, dtype=torch.uint8, device="cuda"))  # splits the cache
    del scratch


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 4096), nn.Linear(4096, 1)

    def forward(self, x):
        hidden = self.up(x).relu_()  # the hidden layer
        return self.down(hidden).sum(), hidden.detach()


model = Model().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
kept = []


def compute_gradients(hidden_mib):
    loss, hidden = model(torch.ones(64 * hidden_mib, 16, device="cuda"))
    if options.keep:
        kept.append(hidden.clone())  # leaks
    del hidden
    loss.backward()


def fits(hidden_mib):
    try:
        compute_gradients(hidden_mib)
    except torch.OutOfMemoryError:
        if not options.halve:
            raise
        return False
    return True


try:
    for step, hidden_mib in enumerate(options.hidden_mib):
        if step == options.neighbour_in:
            torch.cuda.empty_cache()
            neighbour = start_neighbour(leave_mib=200)
        while not fits(hidden_mib):
            hidden_mib //= 2
        optimizer.step()
        optimizer.zero_grad()
finally:
    if options.snapshot:
        torch.cuda.memory._dump_snapshot(options.snapshot)
