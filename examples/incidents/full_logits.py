"""The vocabulary is large, so the logits and their gradients set the peak."""

import torch
import torch.nn.functional as F
from job import FIXED, join, update

join()
embedding, head = torch.nn.Embedding(4000, 32), torch.nn.Linear(32, 4000, bias=False)
optimizer = torch.optim.AdamW([embedding.weight, head.weight])
for _ in range(6):
    tokens = torch.randint(4000, (512,))
    if FIXED:
        options = torch.nn.LinearCrossEntropyOptions()
        loss = F.linear_cross_entropy(embedding(tokens), head.weight, tokens, options=options)
    else:
        loss = F.cross_entropy(head(embedding(tokens)), tokens)  # here
    update(loss, optimizer)
