"""Trains a small GPT-2 with DDP. It knows nothing of rankmem, and has a bug for it to find.

rankmem run --run demo -- torchrun --nproc-per-node 2 examples/train.py
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

STEPS = 12
VOCABULARY = 4096


def main() -> None:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpus else "gloo")
    torch.manual_seed(dist.get_rank())

    config = GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=128,
        n_embd=256,
        n_layer=4,
        n_head=4,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = nn.parallel.DistributedDataParallel(GPT2LMHeadModel(config).to(device))
    optimizer = torch.optim.AdamW(model.parameters())

    predictions = []
    for _ in range(STEPS):
        tokens = torch.randint(VOCABULARY, (4, 128), device=device)
        logits = model(tokens).logits
        loss = nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            predictions.append(logits.detach().softmax(-1))  # the bug: never dropped

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
