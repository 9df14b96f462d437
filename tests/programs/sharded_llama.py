"""Trains a model of Llama's shape on GPUs, under DDP or FSDP2, tensor and pipeline parallelism.

The model is built on the meta device. The ranks that the other two kinds leave over go to FSDP2.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

SIZES = {  # layers, width, hidden units, heads, heads of keys, vocabulary, tokens in a sample
    "tiny": (4, 256, 512, 4, 2, 1024, 128),
    "8b": (32, 4096, 14336, 32, 8, 128256, 8192),
    "70b": (80, 8192, 28672, 64, 8, 128256, 8192),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", choices=SIZES, default="tiny")
parser.add_argument("--ddp", action="store_true")
parser.add_argument("--tensor-parallel", type=int, default=1)
parser.add_argument("--pipeline-parallel", type=int, default=1)
parser.add_argument("--schedule", default="1F1B", choices=["1F1B", "GPipe", "Interleaved1F1B"])
parser.add_argument("--microbatches", type=int, default=4)
parser.add_argument("--recompute", action="store_true")
parser.add_argument("--steps", type=int, default=6)
options = parser.parse_args()
LAYERS, WIDTH, HIDDEN, HEADS, KEY_HEADS, VOCABULARY, TOKENS = SIZES[options.size]
HEAD_WIDTH = WIDTH // HEADS


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.query, self.mix = linear(WIDTH, WIDTH), linear(WIDTH, WIDTH)
        self.key, self.value = (linear(WIDTH, KEY_HEADS * HEAD_WIDTH) for _ in range(2))
        self.gate, self.up = linear(WIDTH, HIDDEN), linear(WIDTH, HIDDEN)
        self.down = linear(HIDDEN, WIDTH)

    def forward(self, x):
        if options.recompute:
            return torch.utils.checkpoint.checkpoint(self.compute, x, use_reentrant=False)
        return self.compute(x)

    def compute(self, x):
        normed = self.first_norm(x)
        heads = (
            layer(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        normed = self.second_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


def build(stage=0, stages=1):
    with torch.device("meta"):
        first = [nn.Embedding(VOCABULARY, WIDTH)] if stage == 0 else []
        last = [nn.RMSNorm(WIDTH), linear(WIDTH, VOCABULARY)] if stage == stages - 1 else []
        return nn.Sequential(*first, *(Block() for _ in range(LAYERS // stages)), *last)


def shard(model, mesh):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    from torch.distributed.tensor import parallel

    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    for block in (module for module in model if isinstance(module, Block)):
        if options.tensor_parallel > 1:
            plan = dict.fromkeys(
                ("query", "key", "value", "gate", "up"), parallel.ColwiseParallel()
            )
            plan |= dict.fromkeys(("mix", "down"), parallel.RowwiseParallel())
            parallel.parallelize_module(block, mesh["tp"], plan)
        fully_shard(block, mesh=mesh["dp"], mp_policy=policy)
    return fully_shard(model, mesh=mesh["dp"], mp_policy=policy).to_empty(device="cuda")


def tokens(samples=1):
    return torch.randint(VOCABULARY, (samples, TOKENS), device="cuda")


def loss_of(logits, targets):
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def whole(model):
    def iteration():
        loss = loss_of(model(tokens()), tokens())
        loss.backward()
        print(loss.item())

    return [model], iteration


def pipeline(mesh):
    from torch.distributed import pipelining

    ranks, first = options.pipeline_parallel, mesh["pp"].get_local_rank()
    count = ranks * (2 if options.schedule == "Interleaved1F1B" else 1)
    numbers = range(first, count, ranks)
    stages = [
        pipelining.PipelineStage(
            shard(build(number, count), mesh), number, count, device, group=mesh.get_group("pp")
        )
        for number in numbers
    ]
    schedule = getattr(pipelining, f"Schedule{options.schedule}")(
        stages if len(stages) > 1 else stages[0], options.microbatches, loss_fn=loss_of
    )

    def iteration():
        inputs = [tokens(options.microbatches)] if 0 in numbers else []
        target = tokens(options.microbatches) if count - 1 in numbers else None
        schedule.step(*inputs, target=target, return_outputs=False)

    return [stage.submod for stage in stages], iteration


def set_up():
    if options.ddp:
        return whole(nn.parallel.DistributedDataParallel(build().to_empty(device="cuda")))
    replicas = dist.get_world_size() // options.pipeline_parallel // options.tensor_parallel
    shape = (options.pipeline_parallel, replicas, options.tensor_parallel)
    mesh = dist.init_device_mesh("cuda", shape, mesh_dim_names=("pp", "dp", "tp"))
    return pipeline(mesh) if options.pipeline_parallel > 1 else whole(shard(build(), mesh))


device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
models, iteration = set_up()
optimizer = torch.optim.AdamW([p for model in models for p in model.parameters()], fused=True)
for _ in range(options.steps):
    iteration()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
