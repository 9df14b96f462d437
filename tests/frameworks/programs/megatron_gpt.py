"""Trains a small GPT with Megatron-Core's own DDP, optimizer and schedules. It needs CUDA."""

import argparse
import os
import sys

import torch
from reporting import by_module, report

# Megatron-Core 0.16 names this function on import and never calls it. torch 2.16 has removed it.
if not hasattr(torch.jit, "script"):
    torch.jit.script = None
# Its fused functions would otherwise be compiled, which takes most of a test's time.
if "--compile" not in sys.argv:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"

from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.transformer_block import TransformerBlockSubmodules

LAYERS, WIDTH, VOCABULARY, LENGTH, MICROBATCHES = 4, 512, 2048, 128, 4
LEAK_BYTES = 2**20

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tensor-parallel", type=int, default=1)
parser.add_argument("--stages", type=int, default=1)
parser.add_argument("--sequence-parallel", action="store_true")
parser.add_argument("--bf16", action="store_true", help="with master weights and gradients in fp32")
parser.add_argument("--distributed-optimizer", action="store_true")
parser.add_argument("--recompute", action="store_true")
parser.add_argument("--compile", action="store_true", help="compile the fused functions")
parser.add_argument("--batch", type=int, default=8, help="the samples in a microbatch")
parser.add_argument("--steps", type=int, default=16)
parser.add_argument("--leak-on", type=int, help="the rank that keeps 1 MiB in each step")
options = parser.parse_args()
dtype = torch.bfloat16 if options.bf16 else torch.float32


class Norm(torch.nn.LayerNorm):
    """Megatron's wrapper of this class refuses sequence parallelism, and its own needs Apex."""

    def __init__(self, config, hidden_size, eps):
        super().__init__(hidden_size, eps)
        self.weight.sequence_parallel = self.bias.sequence_parallel = config.sequence_parallel


def layer_spec():
    spec = get_gpt_layer_local_spec()
    if not options.sequence_parallel:
        return spec
    spec.submodules.input_layernorm = spec.submodules.pre_mlp_layernorm = Norm
    return TransformerBlockSubmodules([spec] * (LAYERS // options.stages), Norm)


def build_model():
    recomputation = {
        "recompute_granularity": "full",
        "recompute_method": "uniform",
        "recompute_num_layers": 1,
    }
    config = TransformerConfig(
        num_layers=LAYERS,
        hidden_size=WIDTH,
        num_attention_heads=8,
        tensor_model_parallel_size=options.tensor_parallel,
        pipeline_model_parallel_size=options.stages,
        sequence_parallel=options.sequence_parallel,
        bf16=options.bf16,
        params_dtype=dtype,
        pipeline_dtype=dtype,
        finalize_model_grads_func=finalize_model_grads,
        **(recomputation if options.recompute else {}),
    )
    model = GPTModel(
        config,
        layer_spec(),
        vocab_size=VOCABULARY,
        max_sequence_length=LENGTH,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
    ).cuda()
    report_sizes(model)
    sharing = DistributedDataParallelConfig(
        grad_reduce_in_fp32=True, use_distributed_optimizer=options.distributed_optimizer
    )
    return DistributedDataParallel(
        config, sharing, Float16Module(config, model) if options.bf16 else model
    )


def own_shares(counts):
    """The distributed optimizer gives each rank one part of the parameters, taken in reverse."""
    if not options.distributed_optimizer:
        return counts
    part = sum(counts.values()) // parallel_state.get_data_parallel_world_size()
    first = part * parallel_state.get_data_parallel_rank()
    shares, start = {}, 0
    for name, count in reversed(counts.items()):
        shares[name] = min(start + count, first + part) - max(start, first)
        start += count
    return {name: share for name, share in shares.items() if share > 0}


def report_sizes(model):
    """The sizes are multiples of 256, so Megatron's flat buffers need no padding."""
    counts = {name: parameter.numel() for name, parameter in model.named_parameters()}
    copies = 3 if options.bf16 else 2  # Adam's two moments, and the master weights
    layers = {
        category: by_module((name, count * size) for name, count in elements.items())
        for category, elements, size in (
            ("parameter", counts, dtype.itemsize),
            ("gradient", counts, 4),
            ("optimizer_state", own_shares(counts), 4 * copies),
        )
    }
    if options.stages > 1 and parallel_state.is_pipeline_last_stage():
        # The model keeps the last tensor that it has received, and with it that tensor's `.grad`.
        # The backward pass allocates this in the final norm, and then adds to it in place.
        received_bytes = LENGTH * options.batch * WIDTH * dtype.itemsize
        layers["gradient"]["decoder.final_layernorm"] += received_bytes
    report(expected={name: sum(sizes.values()) for name, sizes in layers.items()}, layers=layers)


def forward(_batches, model):
    tokens = torch.randint(VOCABULARY, (options.batch, LENGTH), device="cuda")
    positions = torch.arange(LENGTH, device="cuda").expand_as(tokens)
    future = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool, device="cuda").triu(1)
    return model(tokens, positions, future, labels=tokens), lambda losses: (losses.mean(), {})


def train():
    model = build_model()
    settings = OptimizerConfig(
        lr=1e-4,
        bf16=options.bf16,
        params_dtype=dtype,
        use_distributed_optimizer=options.distributed_optimizer,
    )
    optimizer = get_megatron_optimizer(settings, [model])
    kept = []
    for _ in range(options.steps):
        model.zero_grad_buffer()
        optimizer.zero_grad()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=None,
            model=model,
            num_microbatches=MICROBATCHES,
            seq_length=LENGTH,
            micro_batch_size=options.batch,
        )
        optimizer.step()
        if torch.distributed.get_rank() == options.leak_on:
            kept.append(torch.empty(LEAK_BYTES, dtype=torch.uint8, device="cuda"))


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
parallel_state.initialize_model_parallel(options.tensor_parallel, options.stages)
model_parallel_cuda_manual_seed(0)
train()
torch.distributed.destroy_process_group()
