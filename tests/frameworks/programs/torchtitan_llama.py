"""Trains torchtitan's debug model with its own trainer, on made-up text.

Simulate an A100 for it: on an H100, torchtitan needs the package of FlashAttention 3.
"""

import argparse
import json
import os
import random
import sys
from pathlib import Path

# The model's fused functions would otherwise be compiled, which takes most of a test's time.
if "--compile" not in sys.argv:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"

import tokenizers
import torch
from reporting import by_module, report
from torchtitan.components.data import (
    ConcatThenSplitPackingConfig,
    IndexedJsonlSource,
    SingleDatasetConfig,
)
from torchtitan.components.data.text_datasets import TextProcessor
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.distributed import activation_remat
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

LENGTH = 256
LEAK_BYTES = 2**20
REMAT = {
    "none": lambda: None,
    "default": activation_remat.DefaultActivationRematConfig,
    "full": activation_remat.FullActivationRematConfig,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tensor-parallel", type=int, default=1)
parser.add_argument("--stages", type=int, default=1)
parser.add_argument("--schedule", default="1F1B")
parser.add_argument("--remat", choices=REMAT, default="default")
parser.add_argument("--cuda-graphs", action="store_true")
parser.add_argument("--compile", action="store_true", help="compile the fused functions")
parser.add_argument("--steps", type=int, default=16)
parser.add_argument("--leak-on", type=int, help="the rank that keeps 1 MiB in each step")
options = parser.parse_args()


def write_text_and_tokenizer(folder):
    words = ["<s>", "</s>", *(f"w{number}" for number in range(1000))]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: number for number, word in enumerate(words)}, "w0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    choose = random.Random(0).choices
    rows = (json.dumps({"text": " ".join(choose(words[2:], k=LENGTH - 1))}) for _ in range(256))
    (folder / "text.jsonl").write_text("\n".join(rows))


def configure(folder):
    """The ranks that the other two kinds of parallelism leave over go to FSDP2."""
    parallelism = ParallelismConfig(
        tensor_parallel_degree=options.tensor_parallel,
        pipeline_parallel_degree=options.stages,
        pipeline_parallel_schedule=options.schedule,
        num_pp_microbatches=4 if options.stages > 1 else 1,
    )
    config = llama3_debugmodel(LENGTH, parallelism=parallelism)
    text = SingleDatasetConfig(
        source=IndexedJsonlSource.Config(patterns=(str(folder / "text.jsonl"),)),
        processor=TextProcessor.Config(),
    )
    config.dataloader.dataset = ConcatThenSplitPackingConfig(dataset=text)
    config.hf_assets_path = str(folder)
    config.training.steps = options.steps
    config.training.disable_cuda_graphs = not options.cuda_graphs
    config.activation_remat = REMAT[options.remat]()
    return config


def report_sizes(models):
    shards = {
        name: parameter.to_local().numel() * 4
        for model in models
        for name, parameter in model.named_parameters()
    }
    weights = sum(shards.values())
    # Fused AdamW has two moments, and counts each parameter's steps on the GPU.
    state = by_module((name, 2 * size + 4) for name, size in shards.items())
    sizes = {"parameter": weights, "gradient": weights, "optimizer_state": sum(state.values())}
    report(expected=sizes, layers={"optimizer_state": state})


def plant_leak(trainer):
    kept, train_step = [], trainer.train_step

    def leaking_step(batches):
        kept.append(torch.empty(LEAK_BYTES, dtype=torch.uint8, device="cuda"))
        train_step(batches)

    trainer.train_step = leaking_step


folder = Path(f"text-{os.environ['RANK']}").absolute()
write_text_and_tokenizer(folder)
trainer = configure(folder).build()
report_sizes(trainer.engine.model_parts)
if torch.distributed.get_rank() == options.leak_on:
    plant_leak(trainer)
trainer.train()
trainer.close()
torch.distributed.destroy_process_group()
