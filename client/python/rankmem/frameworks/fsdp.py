"""FullyShardedDataParallel wraps each module that it shards, and flattens its parameters into one.

FSDP2 (`fully_shard`) does neither. Its parameters are DTensors, which tensor_subclasses.py covers.
"""

from collections.abc import Iterator
from typing import Any

from torch.nn import Module

from rankmem._probe import Role
from rankmem.frameworks._framework import Framework, Held, Share, Unsharded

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


def _unsharded_parameters(module: Module) -> Iterator[Unsharded]:
    flat = getattr(vars(module).get("_handle"), "flat_param", None)
    if flat is not None:
        originals = flat._params or [flat] * len(flat._fqns)
        yield from zip(flat._fqns, flat._shapes, originals, strict=False)


FRAMEWORK = Framework(
    unsharded_parameters=_unsharded_parameters,
    wrapped_children={"_fsdp_wrapped_module": (_WRAPPER,)},
    held_tensors={_WRAPPER: _held_tensors},
)
