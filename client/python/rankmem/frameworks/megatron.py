"""Megatron-Core wraps the model twice, and hangs its other tensors on each parameter."""

from collections.abc import Iterator
from typing import Any

from rankmem._probe import Role
from rankmem.frameworks._framework import Framework, Held

_DATA_PARALLEL = "megatron.core.distributed.data_parallel_base._BaseDataParallel"
_FLOAT16 = "megatron.core.transformer.module.Float16Module"


def _held_tensors(model: Any) -> Iterator[Held]:
    for parameter in model.parameters():
        yield Held(Role.GRADIENT, getattr(parameter, "main_grad", None), parameter)
        yield Held(Role.OPTIMIZER_STATE, getattr(parameter, "main_param", None), parameter)


FRAMEWORK = Framework(
    wrapped_children={"module": (_DATA_PARALLEL, _FLOAT16)},
    held_tensors={_DATA_PARALLEL: _held_tensors},
)
