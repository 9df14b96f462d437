"""DeepSpeed's engine wraps the model, and its optimizer keeps flat copies of the weights.

The optimizer that it wraps sees only those copies, and is called once for each group of them.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from torch.nn import Module

from rankmem._probe import Role
from rankmem.frameworks._framework import Framework, Held, Share, Stages, Unsharded

_ENGINE = "deepspeed.runtime.engine.DeepSpeedEngine"

# Each of its optimizers has its own names for the groups of parameters, and for their flat master
# weights. The first is that of ZeRO 1 and 2.
_GROUPS_AND_MASTERS = (
    ("round_robin_bit16_groups", "single_partition_of_fp32_groups"),
    ("bf16_groups", "fp32_groups_flat_partition"),
    ("fp16_groups", "fp32_groups_flat"),
)


def _held_tensors(engine: Any) -> Iterator[Held]:
    optimizer = vars(engine).get("optimizer")
    attributes = getattr(optimizer, "__dict__", {})
    for parameter in engine.parameters():
        if (shard := getattr(parameter, "ds_tensor", None)) is not None:
            yield Held(Role.PARAMETER, shard, parameter)
        if (gradient := getattr(parameter, "_hp_grad", None)) is not None:
            yield Held(Role.GRADIENT, gradient, parameter)
    if "fp32_partitioned_groups_flat" in attributes:
        yield from _held_by_zero_3(optimizer)
    for groups, masters in _GROUPS_AND_MASTERS:
        if masters in attributes:
            yield from _masters_of_flat_groups(attributes, groups, masters)
    for bucket in attributes.get("ipg_buckets", {}).values():
        yield Held(Role.COMMUNICATION, bucket.buffer)
    yield Held(Role.COMMUNICATION, attributes.get("temp_grad_buffer_for_gpu_offload"))
    yield Held(Role.COMMUNICATION, attributes.get("temp_grad_buffer_for_cpu_offload"))
    yield Held(Role.COMMUNICATION, attributes.get("param_buffer_of_bit16_for_cpu_offload_groups"))
    yield Held(Role.GRADIENT, attributes.get("accumulated_grads_in_cpu"))


def _held_by_zero_3(optimizer: Any) -> Iterator[Held]:
    """Every rank has a slice of every parameter."""
    groups = zip(optimizer.fp16_groups, optimizer.fp32_partitioned_groups_flat, strict=False)
    gradients = optimizer._DeepSpeedZeroOptimizer_Stage3__param_id_to_grad_partition
    for parameters, master in groups:
        shares = [(parameter, parameter.partition_numel()) for parameter in parameters]
        yield Held(Role.OPTIMIZER_STATE, master, shares)
        for parameter in parameters:
            yield Held(Role.GRADIENT, gradients.get(parameter.ds_id), parameter)


def _masters_of_flat_groups(
    attributes: dict[str, Any], groups: str, masters: str
) -> Iterator[Held]:
    """A group's parameters view one flat buffer, of which a rank's master is one stretch."""
    partitions = attributes.get("real_dp_process_group")
    for index, master in enumerate(attributes[masters]):
        start = partitions[index].rank() * master.numel() if partitions else 0
        end = start + master.numel()
        shares: list[Share] = []
        for parameter in attributes[groups][index]:
            first = parameter.storage_offset()
            if (size := min(end, first + parameter.numel()) - max(start, first)) > 0:
                shares.append((parameter, size))
        yield Held(Role.OPTIMIZER_STATE, master, shares)


def _unsharded_parameters(module: Module) -> Iterator[Unsharded]:
    """ZeRO-3 leaves a parameter empty while it is not in use."""
    for name, parameter in list(vars(module).get("_parameters", {}).items()):
        if hasattr(parameter, "ds_shape"):
            yield name, parameter.ds_shape, parameter


def _stages(modules: Sequence[Module], _may_search: bool) -> Stages | None:
    package = sys.modules.get("deepspeed.runtime.pipe.module")
    if package is None:
        return None
    for module in modules:
        if isinstance(module, package.PipelineModule) and module.num_stages > 1:
            return Stages([int(module.stage_id)])
    return None


FRAMEWORK = Framework(
    unsharded_parameters=_unsharded_parameters,
    stages=_stages,
    wrapped_children={"module": (_ENGINE,)},
    held_tensors={_ENGINE: _held_tensors},
    engines={_ENGINE: "_take_model_step"},
)
