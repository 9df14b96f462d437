"""PlacementReporter decides when to look at the rank's placement, and states what has changed.

It looks when a model first runs, since the first step may run out of memory, and at the end of the
first steps. A new optimizer or process group has it look at a few more. A steady step costs
nothing. The Client's session owns it, and calls it on the program's threads.
"""

import json
from typing import Any

import torch

from rankmem import _process, frameworks
from rankmem._placement import groups, models
from rankmem._placement.traffic import Traffic
from rankmem._probe import Probe
from rankmem._registry import Registry

# The first step also has the messages of the set-up, so the second one is needed.
_STEPS_TO_WATCH = 2
# A program may make an optimizer in every step.
_MAX_WATCHED_STEPS = 16
_MAX_EARLY_LOOKS = 3


class PlacementReporter:
    def __init__(self, probe: Probe, registry: Registry) -> None:
        self._probe = probe
        self._registry = registry
        self._traffic = Traffic(probe.passes_seen)
        self._world_names: set[str] = set()
        self._facts: dict[str, Any] = {}
        self._stated = ""
        self._steps_to_watch = 0
        self._watched_steps = 0
        self._early_looks = 0

    def watch(self) -> None:
        """Has the next steps looked at. Call this when the placement may be about to change."""
        if self._watched_steps < _MAX_WATCHED_STEPS and _is_parallel():
            self._steps_to_watch = _STEPS_TO_WATCH
            self._traffic.start()

    def note_mesh(self, mesh: Any) -> None:
        self._world_names.update(groups.names_of_the_world(mesh))

    def note_model_run(self) -> None:
        if (
            self._steps_to_watch
            and not self._watched_steps
            and self._early_looks < _MAX_EARLY_LOOKS
        ):
            self._early_looks += 1
            self._look(step_has_ended=False)

    def end_step(self) -> None:
        if not self._steps_to_watch:
            return
        self._steps_to_watch -= 1
        self._watched_steps += 1
        try:
            self._look(step_has_ended=True)
        finally:
            self._traffic.begin_step()
            if not self._steps_to_watch:
                self._traffic.stop()

    def stop(self) -> None:
        self._traffic.stop()
        if self._steps_to_watch and not self._watched_steps:
            self._look(step_has_ended=False)

    def _look(self, step_has_ended: bool) -> None:
        """A fact that can no longer be found stays as it was, as when the model is gone at exit."""
        if not _is_parallel():
            return
        facts, traffic = self._facts, self._traffic
        modules = list(self._registry.modules)
        with torch._C.DisableTorchFunction():
            trained = models.trained_parameters(self._registry)
            digest = models.digest(
                self._registry.trees(), trained, ignore_numbers=traffic.has_all_to_all
            )
            replicas = groups.data_parallel_group(modules, trained)
        facts["groups"] = groups.named_groups(self._world_names)
        facts["uneven_all_to_all"] = traffic.has_uneven_all_to_all
        if digest:
            facts["model"] = digest
            facts["data_parallel_group"] = replicas and groups.describe(replicas)
        if traffic.has_messages:
            facts["previous_rank"], facts["microbatches_in_flight"] = traffic.place_in_pipeline(
                groups.members(replicas) if replicas else (), step_has_ended
            )
        if stages := frameworks.stages(
            modules, may_search=traffic.has_messages or not step_has_ended
        ):
            facts["stages"] = sorted(stages.numbers)
            if stages.microbatches_in_flight is not None:
                facts["microbatches_in_flight"] = stages.microbatches_in_flight
        if (placement := json.dumps(facts, sort_keys=True)) != self._stated:
            self._probe.state_placement(placement)
            self._stated = placement


def _is_parallel() -> bool:
    place = _process.process_group()
    return place is not None and place[1] > 1
