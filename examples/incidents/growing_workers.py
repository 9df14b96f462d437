"""On rank 1, each loader worker caches every sample that it has read."""

import torch
from job import STEPS, WIDTH, join, network, update
from torch.nn.parallel import DistributedDataParallel


class Samples(torch.utils.data.Dataset):
    def __init__(self, caches: bool) -> None:
        self.caches = caches
        self.cache: dict[int, bytes] = {}

    def __len__(self) -> int:
        return 16 * STEPS

    def __getitem__(self, index: int) -> torch.Tensor:
        file = bytes([index % 256]) * 200_000
        if self.caches:
            self.cache[index] = file
        return torch.full((32, WIDTH), file[0] / 256)


rank = join()
model = DistributedDataParallel(network())
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(
    Samples(caches=rank == 1), 16, num_workers=2, multiprocessing_context="fork"
)
for batch in loader:  # here
    update(model(batch).square().mean(), optimizer)
