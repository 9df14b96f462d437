"""StepFinder decides where one training step ends and the next begins, from the optimizers' calls.

The Client's session owns one. It runs on the thread that steps an optimizer, which is autograd's if
the optimizer runs during backward.
"""

import sys
from collections.abc import Callable
from types import FrameType

import torch
from torch.optim import Optimizer
from torch.optim import optimizer as optimizer_module

from rankmem._hooks import engine_step_codes
from rankmem._probe import Probe

_OPTIMIZER_FILE = optimizer_module.__file__


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class StepFinder:
    """Calls `end_step` once per iteration, however many optimizers take part in it."""

    def __init__(self, probe: Probe, end_step: Callable[[], None]) -> None:
        self._probe = probe
        self._end_step = end_step
        self._passes_at_last_end: int | None = None
        self._stepped: set[int] = set()  # the optimizers that ran since the last backward
        self._awaited_task: int | None = None

    def no_backward_since_end(self) -> bool:
        return self._probe.passes_seen() == self._passes_at_last_end

    def after_optimizer(self, optimizer: Optimizer) -> None:
        if _running_optimizers() <= 1:
            self.after_update(optimizer)

    def after_update(self, optimizer: object) -> None:
        """`optimizer` is the outermost one, or a framework's engine."""
        # An optimizer that runs twice with no backward between gets its gradients another way.
        if not self.no_backward_since_end() or id(optimizer) in self._stepped:
            self._finish_step()
        self._stepped.add(id(optimizer))

    def after_optimizer_in_backward(self, on_backward_end: Callable[[], None]) -> None:
        """Has autograd call `on_backward_end`, which is to call `after_backward`."""
        task = torch._C._current_graph_task_id()
        if task != self._awaited_task:
            self._awaited_task = task
            torch.autograd.Variable._execution_engine.queue_callback(on_backward_end)

    def after_backward(self) -> None:
        self._awaited_task = None
        # Reentrant checkpointing runs a backward pass inside a node of the real one.
        if not self._probe.in_node() and not self.no_backward_since_end():
            self._finish_step()

    def _finish_step(self) -> None:
        self._passes_at_last_end = self._probe.passes_seen()
        self._stepped.clear()
        self._end_step()


def _running_optimizers() -> int:
    """Counts the step methods on the stack. No exception can put this count off."""
    count = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        count += code.co_name == "wrapper" and code.co_filename == _OPTIMIZER_FILE
        count += id(code) in engine_step_codes
        frame = frame.f_back
    return count
