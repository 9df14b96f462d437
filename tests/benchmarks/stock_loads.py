"""Hugging Face's models among the loads of loads.py, as narrow as the others there."""

import torch
from transformers import BertForMaskedLM, LlamaForCausalLM, ResNetForImageClassification

WIDTH, LAYERS, TOKENS, VOCABULARY = 16, 6, 8, 128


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
