"""Graphs tells the probe when a CUDA graph is captured and replayed; see replayed_graphs.h.

An optimizer's step can be part of a graph, and then calls no hook when it is replayed. So Graphs
also remembers the optimizers that ran in each capture. The Client's session owns it.
"""

import dataclasses
import weakref

import torch
from torch.cuda import CUDAGraph
from torch.optim import Optimizer

from rankmem._probe import Probe


@dataclasses.dataclass
class _Graph:
    owner: weakref.ref[CUDAGraph]
    optimizers: list[weakref.ref[Optimizer]] = dataclasses.field(default_factory=list)


class Graphs:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._graphs: dict[int, _Graph] = {}  # by the owner's id
        self._capturing: dict[int, _Graph] = {}  # by device

    def begin_capture(self, graph: CUDAGraph) -> None:
        for key, known in list(self._graphs.items()):
            if known.owner() is None:
                self._probe.forget_graph(key)
                self._graphs.pop(key, None)
        device = torch.cuda.current_device()
        self._graphs[id(graph)] = self._capturing[device] = _Graph(weakref.ref(graph))
        self._probe.begin_graph(id(graph), device)

    def end_capture(self) -> None:
        if self._capturing:
            device = torch.cuda.current_device()
            self._probe.end_graph(device)
            self._capturing.pop(device, None)

    def note_optimizer_step(self, optimizer: Optimizer) -> None:
        if self._capturing and (graph := self._capturing.get(torch.cuda.current_device())):
            graph.optimizers.append(weakref.ref(optimizer))

    def replay(self, graph: CUDAGraph) -> list[Optimizer]:
        """Returns the optimizers that the replay has stepped."""
        known = self._graphs.get(id(graph))
        if known is None or known.owner() is not graph:
            return []
        self._probe.replay_graph(id(graph))
        return [optimizer for ref in known.optimizers if (optimizer := ref()) is not None]
