"""StageFinder asks the frameworks that run pipelines which stages the rank has.

It imports none of them. A framework that is not loaded, or whose internals are not as expected,
tells nothing, and the stage is then derived from the rank's messages; see traffic.py.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from torch.nn import Module

from rankmem._errors import OwnErrors
from rankmem._registry import IdentitySet

# A microbatch is in flight from its forward pass until the gradients of the weights are done.
_CHANGE_IN_FLIGHT = {"FORWARD": 1, "FULL_BACKWARD": -1, "BACKWARD_WEIGHT": -1}


class Stages(NamedTuple):
    numbers: list[int]
    microbatches_in_flight: int | None = None  # None leaves that to traffic.py, and 0 unknown


class StageFinder:
    def __init__(self) -> None:
        self._schedules: IdentitySet[Any] = IdentitySet()

    def find(self, modules: Sequence[Module], may_search: bool) -> Stages | None:
        """`may_search` allows a search of Python's heap, which takes tens of milliseconds."""
        readers: list[Callable[[], Stages | None]] = [
            lambda: self._of_torch(may_search),
            _of_megatron,
            lambda: _of_deepspeed(modules),
        ]
        for read in readers:
            with OwnErrors(Exception):
                if stages := read():
                    return stages
        return None

    def _of_torch(self, may_search: bool) -> Stages | None:
        package = sys.modules.get("torch.distributed.pipelining.schedules")
        if package is None:
            return None
        if may_search and not list(self._schedules):
            # Nothing lists the schedules, and the package may be imported just before one is made.
            classes = set(_subclasses(package._PipelineSchedule))
            for item in gc.get_referrers(*classes):
                if type(item) in classes:
                    self._schedules.add(item)
        # A schedule for evaluation may stand beside the one that trains.
        schedule = max(self._schedules, key=lambda each: each._has_backward, default=None)
        if schedule is None:
            return None
        stages = getattr(schedule, "_stages", None) or [schedule._stage]
        if stages[0].group_size < 2:
            return None
        order = (getattr(schedule, "pipeline_order", None) or {}).get(stages[0].group_rank)
        in_flight = _most_in_flight(order) if order and schedule._has_backward else None
        return Stages([int(stage.stage_index) for stage in stages], in_flight)


def _subclasses(base: type[object]) -> Iterator[type]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _most_in_flight(actions: Iterable[Any]) -> int:
    now = most = 0
    for action in filter(None, actions):
        for part in getattr(action, "sub_actions", None) or [action]:
            now += _CHANGE_IN_FLIGHT.get(part.computation_type.name, 0)
            most = max(most, now)
    return most


def _of_megatron() -> Stages | None:
    state = sys.modules.get("megatron.core.parallel_state")
    if state is None or not state.model_parallel_is_initialized():
        return None
    ranks = int(state.get_pipeline_model_parallel_world_size())
    first = int(state.get_pipeline_model_parallel_rank())
    chunks = int(state.get_virtual_pipeline_model_parallel_world_size() or 1)
    if ranks < 2:
        return None
    return Stages([first + chunk * ranks for chunk in range(chunks)], 0 if chunks > 1 else None)


def _of_deepspeed(modules: Sequence[Module]) -> Stages | None:
    package = sys.modules.get("deepspeed.runtime.pipe.module")
    if package is None:
        return None
    for module in modules:
        if isinstance(module, package.PipelineModule) and module.num_stages > 1:
            return Stages([int(module.stage_id)])
    return None
