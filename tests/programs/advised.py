"""Trains the model named first with DDP, in a way that the saving named second applies to.

A third argument has it follow the advice. For checkpointing, that is the blocks' pattern.
"""

import functools
import re
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.utils.checkpoint import checkpoint

name, kind, *advice = sys.argv[1:]
large_batch = kind == "activation_checkpointing"


class LanguageModel(nn.Module):
    """Its embedding is tied, and its blocks end with their norm."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(2000, 96)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(96, 4, 384, batch_first=True) for _ in range(5)
        )

    def forward(self, tokens):
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x)
        return nn.functional.cross_entropy(
            (x @ self.embedding.weight.T).flatten(0, 1), tokens.flatten()
        )


def transformer():
    return LanguageModel(), lambda model: model(torch.randint(2000, (8 if large_batch else 1, 48)))


def accumulated():
    """Two batches to a step, of which only the second is synchronised."""
    model, loss_of = transformer()

    def loss(parallel):
        with parallel.no_sync():
            loss_of(parallel).backward()
        return loss_of(parallel)

    return model, loss


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    def loss(model):
        tokens = torch.randint(1000, (4 if large_batch else 1, 64))
        return model(tokens, labels=tokens, use_cache=False).loss

    return GPT2LMHeadModel(GPT2Config(vocab_size=1000, n_embd=128, n_layer=4, n_head=4)), loss


def resnet():
    from torchvision.models.resnet import BasicBlock

    blocks = nn.Sequential(*(BasicBlock(48, 48) for _ in range(4)))
    model = nn.Sequential(nn.Conv2d(3, 48, 3), blocks, nn.AdaptiveAvgPool2d(1))
    side = 32 if large_batch else 6
    return model, lambda model: model(torch.randn(2, 3, side, side)).square().mean()


def follows(wanted):
    return bool(advice) and kind == wanted


dist.init_process_group("gloo")
torch.manual_seed(0)
model, loss_of = globals()[name]()
if follows("activation_checkpointing"):
    for path, block in model.named_modules():
        if re.sub(r"\d+", "*", path) == advice[0]:
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
model = nn.parallel.DistributedDataParallel(
    model, gradient_as_bucket_view=follows("duplicate_gradient_buckets")
)
options = {"fused": True} if follows("optimizer_peak") else {"foreach": True}
if follows("replicated_optimizer_state"):
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, **options)
else:
    optimizer = torch.optim.AdamW(model.parameters(), **options)
for _ in range(5):
    optimizer.zero_grad()
    loss_of(model).backward()
    optimizer.step()
dist.destroy_process_group()
