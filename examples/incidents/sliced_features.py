"""A loop without an optimizer keeps one token of each output, and with it the whole output."""

import torch
from job import FIXED, STEPS, WIDTH, join, network

join()
model = network().eval()
features = []
with torch.no_grad():
    for _ in range(STEPS):
        tokens = model(torch.randn(2, 128, WIDTH))
        features.append(tokens[:, 0].clone() if FIXED else tokens[:, 0])  # here
