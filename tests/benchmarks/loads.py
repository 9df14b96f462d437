"""The training loops that the benchmarks time. Each is a model, a loss and AdamW.

All but the last are so narrow that Python and torch's dispatcher set the pace, which is where a
cost for each allocation shows most.
"""

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from transformers import BertForMaskedLM, LlamaForCausalLM, ResNetForImageClassification

WIDTH, LAYERS, TOKENS, VOCABULARY = 16, 6, 8, 128


def transformer(device, width=WIDTH, tokens=TOKENS, layers=LAYERS):
    blocks = (
        nn.TransformerEncoderLayer(width, 2, 4 * width, batch_first=True) for _ in range(layers)
    )
    model = nn.Sequential(*blocks).to(device)
    return model, lambda: model(torch.randn(2, tokens, width, device=device)).square().mean()


def language_model(kind, device):
    config = kind.config_class(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=4 * WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=2,
        use_cache=False,
    )
    model = kind(config).to(device)

    def loss():
        tokens = torch.randint(VOCABULARY, (2, TOKENS), device=device)
        return model(input_ids=tokens, labels=tokens).loss

    return model, loss


def llama(device):
    return language_model(LlamaForCausalLM, device)


def bert(device):
    return language_model(BertForMaskedLM, device)


def resnet(device):
    config = ResNetForImageClassification.config_class(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[2] * 4, layer_type="basic", num_labels=10
    )
    model = ResNetForImageClassification(config).to(device)

    def loss():
        labels = torch.randint(10, (2,), device=device)
        return model(torch.randn(2, 3, 32, 32, device=device), labels=labels).loss

    return model, loss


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
    blocks = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.Tanh()) for _ in range(5000))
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
    load.__name__: load
    for load in (
        transformer,
        llama,
        bert,
        resnet,
        fsdp2,
        many_modules,
        makes_modules,
        compute_bound,
    )
}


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
