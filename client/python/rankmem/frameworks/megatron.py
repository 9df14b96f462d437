"""Megatron-Core wraps the model twice, and hangs its other tensors on each parameter."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from torch.nn import Module

from rankmem._probe import Role
from rankmem.frameworks._framework import Framework, Held, Stages

_DATA_PARALLEL = "megatron.core.distributed.data_parallel_base._BaseDataParallel"
_FLOAT16 = "megatron.core.transformer.module.Float16Module"


def _held_tensors(model: Any) -> Iterator[Held]:
    for parameter in model.parameters():
        yield Held(Role.GRADIENT, getattr(parameter, "main_grad", None), parameter)
        yield Held(Role.OPTIMIZER_STATE, getattr(parameter, "main_param", None), parameter)


def _stages(_modules: Sequence[Module], _may_search: bool) -> Stages | None:
    state = sys.modules.get("megatron.core.parallel_state")
    if state is None or not state.model_parallel_is_initialized():
        return None
    ranks = int(state.get_pipeline_model_parallel_world_size())
    first = int(state.get_pipeline_model_parallel_rank())
    chunks = int(state.get_virtual_pipeline_model_parallel_world_size() or 1)
    if ranks < 2:
        return None
    return Stages([first + chunk * ranks for chunk in range(chunks)], 0 if chunks > 1 else None)


FRAMEWORK = Framework(
    stages=_stages,
    wrapped_children={"module": (_DATA_PARALLEL, _FLOAT16)},
    held_tensors={_DATA_PARALLEL: _held_tensors},
)
