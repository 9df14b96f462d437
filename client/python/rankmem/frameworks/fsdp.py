"""FullyShardedDataParallel wraps each module that it shards, and flattens its parameters into one.

FSDP2 (`fully_shard`) does neither. Its parameters are DTensors, which tensor_subclasses.py covers.
"""

from collections.abc import Iterator
from typing import Any

from rankmem._probe import Role
from rankmem.frameworks._framework import Framework, Held, Share

_WRAPPER = "torch.distributed.fsdp.fully_sharded_data_parallel.FullyShardedDataParallel"


def _held_tensors(wrapper: Any) -> Iterator[Held]:
    if (handle := vars(wrapper).get("_handle")) is None:
        return
    flat = handle.flat_param
    shares: list[Share] = [
        ((info.module, info.param_name), shard.numel_in_shard)
        for info, shard in zip(flat._param_infos, flat._shard_param_infos, strict=True)
        if shard.in_shard
    ]
    # While the module runs, `flat` itself is the unsharded parameter.
    yield Held(Role.PARAMETER, getattr(flat, "_local_shard", flat), shares, stands_for=flat)
    for gradient in ("_saved_grad_shard", "_cpu_grad"):
        yield Held(Role.GRADIENT, getattr(flat, gradient, None), shares)


FRAMEWORK = Framework(
    wrapped_children={"_fsdp_wrapped_module": (_WRAPPER,)},
    held_tensors={_WRAPPER: _held_tensors},
)
