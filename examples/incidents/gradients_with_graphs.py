"""A second-order method zeroes its gradients' values, but leaves them their autograd graphs."""

import torch
from job import FIXED, STEPS, WIDTH, join, network

join()
model = network()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(STEPS):
    loss = model(torch.randn(16, WIDTH)).square().mean()
    loss.backward(create_graph=True)  # here
    optimizer.step()
    if FIXED:
        optimizer.zero_grad()
    for weight in model.parameters():
        if weight.grad is not None:
            weight.grad.data.zero_()
