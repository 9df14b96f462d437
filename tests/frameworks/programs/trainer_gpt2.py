"""Fine-tunes a pretrained GPT-2 with Hugging Face's Trainer on GPUs, as a user's script would."""

import argparse

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

LENGTH = 256

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--fsdp", action="store_true")
parser.add_argument("--generate", action="store_true", help="write a sample before training")
options = parser.parse_args()

arguments = TrainingArguments(
    "output",
    max_steps=options.steps,
    per_device_train_batch_size=options.batch,
    bf16=True,
    fsdp=options.fsdp or None,
    logging_steps=1,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
model = AutoModelForCausalLM.from_pretrained(options.model)
tokens = torch.randint(model.config.vocab_size, (4096, LENGTH))
if options.generate:
    model.cuda().generate(tokens[:1, :8].cuda(), max_new_tokens=16)
samples = [{"input_ids": row, "labels": row} for row in tokens]
Trainer(model, arguments, train_dataset=samples).train()
