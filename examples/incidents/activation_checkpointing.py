"""The batch is large, and each of four blocks keeps its activations until backward."""

import torch
from job import FIXED, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = network()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if FIXED else block(x)  # here
        return x


join()
model = DistributedDataParallel(Model())
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(6):
    update(model(torch.randn(1024, WIDTH)).square().mean(), optimizer)
