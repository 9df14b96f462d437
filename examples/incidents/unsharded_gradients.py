"""FSDP's gradient synchronisation is off until the last microbatch of each step."""

import torch
from job import FIXED, WIDTH, join
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

join()
mesh = init_device_mesh("cpu", (torch.distributed.get_world_size(),))
layers = [fully_shard(torch.nn.Linear(WIDTH, WIDTH), mesh=mesh) for _ in range(40)]
model = fully_shard(torch.nn.Sequential(*layers), mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(3):
    for microbatch in range(2):
        model.set_requires_gradient_sync(FIXED or microbatch == 1)
        model(torch.randn(8, WIDTH)).square().mean().backward()  # here
    optimizer.step()
    optimizer.zero_grad()
