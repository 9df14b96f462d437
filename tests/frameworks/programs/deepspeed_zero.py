"""Trains under one stage of DeepSpeed's ZeRO, with two groups of parameters."""

import argparse
import os

import deepspeed
import torch
from reporting import by_module, report
from torch import nn

WIDTH, HIDDEN, LAYERS, TOKENS = 256, 1024, 4, 512
BUCKET = 2 * WIDTH * HIDDEN  # elements

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("stage", type=int)
parser.add_argument("--bf16", action="store_true")
parser.add_argument(
    "--offload", action="store_true", help="the optimizer; with stage 3, also weights"
)
parser.add_argument("--steps", type=int, default=16)
parser.add_argument("--leak-on", type=int, help="the rank that keeps 1 MiB in each step")
options = parser.parse_args()
dtype = torch.bfloat16 if options.bf16 else torch.float32
on_gpu = torch.cuda.is_available()


def report_sizes(groups, rank):
    """There are two ranks, and the optimizer is SGD with momentum."""
    counts = [(name, p.numel()) for group in groups for name, p in group]
    total = sum(count for _, count in counts)
    if options.stage == 3:  # A rank has half of each parameter, and otherwise half of each group.
        owned = [(name, count // 2) for name, count in counts]
    else:
        owned = [(n, p.numel()) for g in groups for n, p in g[rank * len(g) // 2 :][: len(g) // 2]]
    # ZeRO-3 lets the optimizer update weights in 32 bits directly.
    has_masters = options.stage < 3 or options.bf16
    state = [(name, count * 4 * (1 + has_masters)) for name, count in owned]
    sizes = {
        "parameter": total * dtype.itemsize // (2 if options.stage == 3 else 1),
        "optimizer_state": sum(size for _, size in state),
    }
    layers = {"optimizer_state": by_module(state)}
    if options.stage < 3:
        layers["parameter"] = by_module((name, n * dtype.itemsize) for name, n in counts)
    offloaded = {}
    if options.offload:
        del layers["optimizer_state"]
        moved = ["optimizer_state", "parameter"][: 2 if options.stage == 3 else 1]
        offloaded = {name: sizes[name] for name in moved}
        sizes |= dict.fromkeys(moved, 0)
        # The CPU accumulates a rank's half of the gradients, and has a copy of it in 32 bits.
        offloaded["gradient"] = total // 2 * (dtype.itemsize + 4)
    # On the device, only ZeRO-3 keeps its half from step to step.
    keeps_gradients = options.stage == 3 and not options.offload
    sizes["gradient"] = total // 2 * dtype.itemsize if keeps_gradients else 0
    batch = TOKENS * WIDTH * dtype.itemsize
    report(expected=sizes, expected_on_cpu=offloaded, layers=layers, at_peak={"input": (0, batch)})


def zero_settings():
    settings = {"stage": options.stage, "reduce_bucket_size": BUCKET}
    if options.offload:
        settings["offload_optimizer"] = {"device": "cpu", "pin_memory": True}
    if options.stage == 3:
        settings |= {
            "sub_group_size": BUCKET // 2,
            "stage3_prefetch_bucket_size": BUCKET,
            "stage3_max_live_parameters": 2 * BUCKET,
            "stage3_max_reuse_distance": 0,
        }
        if options.offload:
            settings["offload_param"] = {"device": "cpu", "pin_memory": True}
    return settings


def block():
    up, down = nn.Linear(WIDTH, HIDDEN, bias=False), nn.Linear(HIDDEN, WIDTH, bias=False)
    return nn.Sequential(up, nn.GELU(), down)


deepspeed.init_distributed("nccl" if on_gpu else "gloo")
rank = int(os.environ["RANK"])
model = nn.Sequential(*(block() for _ in range(LAYERS)))
named = list(model.named_parameters())
groups = [named[:LAYERS], named[LAYERS:]]
report_sizes(groups, rank)
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.SGD([{"params": [p for _, p in g]} for g in groups], momentum=0.9),
    config={
        "train_micro_batch_size_per_gpu": TOKENS,
        "gradient_accumulation_steps": 2,
        "zero_optimization": zero_settings(),
        "bf16": {"enabled": options.bf16},
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    },
)
kept = []
for _ in range(options.steps):
    for _ in range(2):
        batch = torch.randn(TOKENS, WIDTH, dtype=dtype, device=engine.device)
        engine.backward(engine(batch).square().mean())
        engine.step()
    if rank == options.leak_on:
        kept.append(torch.empty(2**20, dtype=torch.uint8, device=engine.device))
torch.distributed.destroy_process_group()
