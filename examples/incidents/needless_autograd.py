"""The teacher runs with autograd on, though only the student is trained."""

import torch
from job import FIXED, WIDTH, join, network, update

join()
teacher, student = network(), torch.nn.Linear(WIDTH, WIDTH)
optimizer = torch.optim.AdamW(student.parameters())
for _ in range(6):
    x = torch.randn(512, WIDTH)
    with torch.set_grad_enabled(not FIXED):
        target = teacher(x)  # here
    update(torch.nn.functional.mse_loss(student(x), target), optimizer)
