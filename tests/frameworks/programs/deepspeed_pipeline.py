"""Trains equal blocks in DeepSpeed's pipeline on the CPU, with one stage on each rank."""

import itertools

import deepspeed
import torch
from deepspeed.pipe import PipelineModule
from torch import nn

ROWS, WIDTH, MICROBATCHES = 256, 64, 4

deepspeed.init_distributed("gloo")
stages = torch.distributed.get_world_size()
blocks = [
    nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
    for _ in range(stages)
]
model = PipelineModule(blocks, num_stages=stages, loss_fn=nn.functional.mse_loss)
settings = {"train_micro_batch_size_per_gpu": ROWS, "gradient_accumulation_steps": MICROBATCHES}
engine, *_ = deepspeed.initialize(
    model=model, optimizer=torch.optim.AdamW(model.parameters()), config=settings
)
batches = ((torch.randn(ROWS, WIDTH), torch.randn(ROWS, WIDTH)) for _ in itertools.count())
for _ in range(8):
    engine.train_batch(batches)
torch.distributed.destroy_process_group()
