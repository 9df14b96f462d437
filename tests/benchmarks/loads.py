"""The training loops that the benchmarks time. Each is a model, a loss and AdamW.

All but `compute_bound` are so narrow that Python and torch's dispatcher set the pace, which is
where a cost for each allocation shows most.
"""

import contextlib

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard

WIDTH, LAYERS, TOKENS = 16, 6, 8


def transformer(device, width=WIDTH, tokens=TOKENS, layers=LAYERS):
    blocks = (
        nn.TransformerEncoderLayer(width, 2, 4 * width, batch_first=True) for _ in range(layers)
    )
    model = nn.Sequential(*blocks).to(device)
    return model, lambda: model(torch.randn(2, tokens, width, device=device)).square().mean()


def fsdp2(device):
    backend = "gloo" if device == "cpu" else "nccl"
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    mesh = torch.distributed.init_device_mesh(device, (1,))
    model, loss = transformer(device)
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    return model, loss


def many_modules(device):
    """Has 20,000 modules, which all run in every step."""
    blocks = (
        nn.Sequential(nn.LayerNorm(WIDTH, bias=False), nn.Identity(), nn.Identity())
        for _ in range(5000)
    )
    model = nn.Sequential(*blocks).to(device)
    return model, lambda: model(torch.randn(2, WIDTH, device=device)).square().mean()


def makes_modules(device):
    """Makes a slice of its layers, an activation for each layer and a loss module in every step."""
    model, _ = transformer(device)

    def loss():
        values = target = torch.randn(2, TOKENS, WIDTH, device=device)
        for layer in model[:LAYERS]:
            values = nn.Sequential(layer, nn.GELU())(values)
        return nn.CrossEntropyLoss()(values, target.softmax(1))

    return model, loss


def compute_bound(device):
    return transformer(device, width=256, tokens=320)


LOADS = {
    load.__name__: load for load in (transformer, fsdp2, many_modules, makes_modules, compute_bound)
}
with contextlib.suppress(ImportError):  # the GPU bundle's host may lack transformers
    from benchmarks.stock_loads import bert, llama, resnet

    LOADS |= {load.__name__: load for load in (llama, bert, resnet)}


class Trainer:
    def __init__(self, load, device):
        torch.manual_seed(0)
        self.model, self._loss = LOADS[load](device)
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def step(self):
        self.optimizer.zero_grad()
        loss = self._loss()
        loss.backward()
        self.optimizer.step()
        return loss
