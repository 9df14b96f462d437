"""A frozen table of embeddings has 32 bits for each number, and only a small head is trained."""

import torch
from job import FIXED, WIDTH, join, update

join()
dtype = torch.bfloat16 if FIXED else torch.float32
table = torch.nn.Embedding(8000, WIDTH, dtype=dtype).requires_grad_(False)  # here
head = torch.nn.Linear(WIDTH, 10)
optimizer = torch.optim.AdamW(head.parameters())
for _ in range(6):
    update(head(table(torch.randint(8000, (64,))).float()).square().mean(), optimizer)
