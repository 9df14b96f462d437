"""Fine-tunes a small Llama on made-up words, with one of TRL's trainers or with Accelerate."""

import argparse
import os
import random

import torch
from reporting import nbytes, report
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, TrainerCallback

WORDS = [f"word{number}" for number in range(509)]
LAYERS, WIDTH, PROMPT, COMPLETION, GENERATIONS = 2, 128, 48, 16, 8

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("method", choices=["sft", "lora", "dpo", "grpo", "accelerate"])
parser.add_argument("--steps", type=int, default=16)
parser.add_argument("--leak-on", type=int, help="the rank that keeps 1 MiB in each step")
options = parser.parse_args()
kept = []


def leak():
    if int(os.environ.get("RANK", 0)) == options.leak_on:
        kept.append(torch.empty(2**20, dtype=torch.uint8))


class Leak(TrainerCallback):
    def on_step_end(self, *_, **__):
        leak()


def make_tokenizer():
    numbers = {word: number for number, word in enumerate(["[pad]", "[end]", "[?]", *WORDS])}
    words = Tokenizer(models.WordLevel(numbers, "[?]"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="[pad]", eos_token="[end]", unk_token="[?]"
    )


def make_model():
    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_hidden_layers": LAYERS}
    tokens = {"vocab_size": len(WORDS) + 3, "pad_token_id": 0, "eos_token_id": 1}
    return LlamaForCausalLM(LlamaConfig(num_attention_heads=4, **sizes, **tokens))


def texts(**lengths):
    from datasets import Dataset

    def column(length):
        return [" " + " ".join(random.choices(WORDS, k=length)) for _ in range(1024)]

    return Dataset.from_dict({name: column(length) for name, length in lengths.items()})


def report_sizes(model, copies=1):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    weights = nbytes(model.parameters())
    state = 2 * nbytes(trained) + 4 * len(trained)  # Adam's two moments, and its counters
    report(
        expected={"parameter": copies * weights, "optimizer_state": state},
        weights=weights,
        kv_cache=GENERATIONS * (PROMPT + COMPLETION - 1) * LAYERS * 2 * WIDTH * 4,
    )


def train_with_trl():
    import peft
    import trl

    folder = f"model-{os.getpid()}"
    make_model().save_pretrained(folder)
    settings = {
        "output_dir": "output",
        "max_steps": options.steps,
        "per_device_train_batch_size": GENERATIONS,
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "report_to": [],
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    shared = {"model": folder, "processing_class": make_tokenizer(), "callbacks": [Leak()]}
    if options.method == "dpo":
        data = texts(prompt=PROMPT, chosen=COMPLETION, rejected=COMPLETION)
        trainer = trl.DPOTrainer(args=trl.DPOConfig(**settings), train_dataset=data, **shared)
    elif options.method == "grpo":
        arguments = trl.GRPOConfig(
            num_generations=GENERATIONS, max_completion_length=COMPLETION, beta=0.1, **settings
        )
        trainer = trl.GRPOTrainer(
            reward_funcs=lambda completions, **_: [float(len(text)) for text in completions],
            args=arguments,
            train_dataset=texts(prompt=PROMPT),
            **shared,
        )
    else:
        trainer = trl.SFTTrainer(
            args=trl.SFTConfig(**settings),
            train_dataset=texts(text=PROMPT),
            peft_config=peft.LoraConfig(task_type="CAUSAL_LM")
            if options.method == "lora"
            else None,
            **shared,
        )
    report_sizes(trainer.model, copies=2 if options.method in ("dpo", "grpo") else 1)
    trainer.train()


def train_with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = make_model()
    report_sizes(model)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    for microbatch in range(2 * options.steps):
        with accelerator.accumulate(model):
            tokens = torch.randint(len(WORDS), (GENERATIONS, PROMPT))
            accelerator.backward(model(tokens, labels=tokens).loss)
            optimizer.step()
            optimizer.zero_grad()
        if microbatch % 2:
            leak()


random.seed(0)
torch.manual_seed(0)
train_with_accelerate() if options.method == "accelerate" else train_with_trl()
