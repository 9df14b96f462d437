"""A schedule of `torch.distributed.pipelining` knows the rank's stages and their order of work."""

import gc
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch.nn import Module

from rankmem.frameworks._framework import Framework, Stages

# A microbatch is in flight from its forward pass until the gradients of the weights are done.
_CHANGE_IN_FLIGHT = {"FORWARD": 1, "FULL_BACKWARD": -1, "BACKWARD_WEIGHT": -1}

_found_schedules: list[weakref.ref[Any]] = []


def _stages(_modules: Sequence[Module], may_search: bool) -> Stages | None:
    package = sys.modules.get("torch.distributed.pipelining.schedules")
    if package is None:
        return None
    schedules = [schedule for each in _found_schedules if (schedule := each()) is not None]
    if may_search and not schedules:
        # Nothing lists the schedules, and the package may be imported just before one is made.
        classes = set(_subclasses(package._PipelineSchedule))
        schedules = [item for item in gc.get_referrers(*classes) if type(item) in classes]
        _found_schedules[:] = map(weakref.ref, schedules)
    # A schedule for evaluation may stand beside the one that trains.
    schedule = max(schedules, key=lambda each: each._has_backward, default=None)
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


FRAMEWORK = Framework(stages=_stages)
