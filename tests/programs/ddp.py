"""Trains GPT-2 or ResNet-18 with DDP and AdamW. Rank 1 also holds an idle tensor."""

import sys

import torch
import torch.distributed as dist
from reporting import nbytes, report

dist.init_process_group("gloo")
torch.manual_seed(0)

if sys.argv[1] == "gpt2":
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(vocab_size=1000, n_embd=128, n_layer=4, n_head=4))

    def loss_of(model):
        tokens = torch.randint(1000, (2, 32))
        return model(tokens, labels=tokens).loss
else:
    from torchvision.models import resnet18

    model = resnet18()

    def loss_of(model):
        images, labels = torch.randn(2, 3, 64, 64), torch.randint(1000, (2,))
        return torch.nn.functional.cross_entropy(model(images), labels)


parameters = list(model.parameters())
report(parameters=nbytes(parameters), tensors=len(parameters), buffers=nbytes(model.buffers()))
model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(parameters)
if dist.get_rank() == 1:
    idle = torch.empty(24 * 2**20, dtype=torch.uint8)

for _ in range(7):
    optimizer.zero_grad()
    loss_of(model).backward()
    optimizer.step()
dist.destroy_process_group()
