"""Trains a small Llama with Hugging Face's Trainer. It takes settings as advice spells them."""

import argparse

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--set", action="append", default=[], help="NAME=VALUE for TrainingArguments")
parser.add_argument("--statement", default="", help="to run before trainer.train()")
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--length", type=int, default=128)
parser.add_argument("--evaluate", type=int, default=0, help="so many samples, after the training")
options = parser.parse_args()

settings = {
    "max_steps": 5,
    "per_device_train_batch_size": 4,
    "save_strategy": "no",
    "report_to": [],
    "disable_tqdm": True,
    "use_cpu": not torch.cuda.is_available(),
}
for setting in options.set:
    exec(setting, {}, settings)
arguments = TrainingArguments("output", **settings)
config = LlamaConfig(
    vocab_size=512,
    hidden_size=options.width,
    intermediate_size=2 * options.width,
    num_hidden_layers=6,
    num_attention_heads=4,
    use_cache=False,
)
tokens = torch.randint(config.vocab_size, (options.length,)).tolist()
sample = {"input_ids": tokens, "labels": tokens}
trainer = Trainer(
    LlamaForCausalLM(config), arguments, train_dataset=[sample] * 1024, compute_metrics=lambda _: {}
)
exec(options.statement)
trainer.train()
if options.evaluate:
    trainer.evaluate([sample] * options.evaluate)
