"""Traffic watches a rank's messages to other ranks, which show a pipeline that no framework runs.

A stage receives activations before it sends anything, and returns their gradients after a backward
pass. With three stages and one microbatch:

    stage 0                  send to 1      receive from 1    backward
    stage 1  receive from 0  send to 2      receive from 2    backward  send to 0
    stage 2  receive from 1                                   backward  send to 1

The hooks are on ProcessGroup's methods, since P2POp refuses a replaced `isend`. They are there only
between `start` and `stop`, run on the thread that communicates, and keep no tensor.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from rankmem._hooks import Undo, call_before_for_a_while
from rankmem._steps import in_backward

# This ends the watch in a program that never ends a step.
_MAX_CALLS_IN_A_STEP = 20_000
# A smaller message is a loss or a count, and no activation.
_MIN_ELEMENTS = 8


class _Message(NamedTuple):
    is_sent: bool
    rank: int
    elements: int
    before_backward: bool  # The step has had no backward pass yet.


class Traffic:
    def __init__(self, passes_seen: Callable[[], int]) -> None:
        self.has_all_to_all = False
        self.has_uneven_all_to_all = False
        self._passes_seen = passes_seen
        self._passes_before_step = 0
        self._messages: list[_Message] = []  # of this step
        self._calls = 0
        self._undo: list[Undo] = []

    @property
    def has_messages(self) -> bool:
        return bool(self._messages)

    def start(self) -> None:
        # With a hook in between, pybind would take a subclass's `super().send` for a new call.
        if self._undo or dist.ProcessGroup.__subclasses__():
            return
        self.begin_step()
        hooks: dict[str, Callable[..., None]] = {
            "send": functools.partial(self._note_message, True),
            "recv": functools.partial(self._note_message, False),
            "alltoall_base": self._note_all_to_all,
            "all_to_all_single": self._note_all_to_all,
            "alltoall": self._note_all_to_all_of_lists,
        }
        for name, hook in hooks.items():
            if name in vars(dist.ProcessGroup):
                self._undo.append(call_before_for_a_while(dist.ProcessGroup, name, hook))

    def stop(self) -> None:
        while self._undo:
            self._undo.pop()()

    def begin_step(self) -> None:
        self._messages, self._calls = [], 0
        self._passes_before_step = self._passes_seen()

    def place_in_pipeline(
        self, replicas: Collection[int], step_has_ended: bool
    ) -> tuple[int | None, int]:
        """Returns the rank of the previous stage, and the microbatches in flight or 0.

        `replicas` are the ranks that are known to be of this rank's own stage.
        """
        messages = [message for message in self._messages if message.rank not in replicas]
        sources = _first_sources([message for message in messages if message.before_backward])
        if not step_has_ended:
            return next(iter(sources), None), 0
        # An activation is answered by a gradient of its size, and a batch or a label is not.
        kinds = {(m.is_sent, m.rank, m.elements) for m in messages}
        answered = [m for m in messages if (not m.is_sent, m.rank, m.elements) in kinds]
        answered_late = {m.rank for m in answered if m.is_sent and not m.before_backward}
        previous = next((rank for rank in sources if rank in answered_late), None)
        return previous, self._count_in_flight(answered)

    def _count_in_flight(self, messages: list[_Message]) -> int:
        """Counts the activations that leave the stage before backward, or else those that enter."""
        early = [message for message in messages if message.before_backward]
        if not early:
            return 0
        first = max(early, key=lambda message: message.is_sent)
        alike = [m for m in messages if (m.is_sent, m.rank) == (first.is_sent, first.rank)]
        passes = self._passes_seen() - self._passes_before_step
        per_microbatch = len(alike) // passes if passes > 1 and len(alike) % passes == 0 else 1
        return sum(m.before_backward for m in alike) // per_microbatch

    def _count_call(self) -> bool:
        """Returns whether the watch goes on. A hook that the program has wrapped outlasts it."""
        self._calls += 1
        if self._calls >= _MAX_CALLS_IN_A_STEP:
            self.stop()
        return bool(self._undo)

    def _note_message(self, is_sent: bool, group: Any, *arguments: Any) -> None:
        if not self._count_call() or len(arguments) < 2 or not isinstance(arguments[0], list):
            return
        tensors, position = arguments[:2]
        with torch._C.DisableTorchFunction():
            elements = sum(tensor.numel() for tensor in tensors if tensor.is_floating_point())
        if elements >= _MIN_ELEMENTS and group in dist.distributed_c10d._world.pg_group_ranks:
            early = self._passes_seen() == self._passes_before_step and not in_backward()
            rank = dist.get_global_rank(group, position)
            self._messages.append(_Message(is_sent, rank, elements, early))

    def _note_all_to_all(self, _group: Any, *arguments: Any) -> None:
        """The third and fourth arguments are the sizes of the parts, if those may differ."""
        self._count_call()
        self.has_all_to_all = True
        sizes = {size for each in arguments[2:4] if isinstance(each, list | tuple) for size in each}
        self.has_uneven_all_to_all |= len(sizes) > 1

    def _note_all_to_all_of_lists(self, _group: Any, *arguments: Any) -> None:
        self._count_call()
        self.has_all_to_all = True
        with torch._C.DisableTorchFunction():
            sizes = {tensor.numel() for tensors in arguments[:2] for tensor in tensors}
        self.has_uneven_all_to_all |= len(sizes) > 1


def _first_sources(early: list[_Message]) -> list[int]:
    """Returns the ranks that are heard before anything is sent, the likeliest stage first."""
    sent = [message.rank for message in early if message.is_sent]
    received = [message.rank for message in early if not message.is_sent]
    # Ring attention and the exchange of halos give as much as they take.
    if len(sent) == len(received) and len(set(sent)) == len(set(received)):
        return []
    first_send = next((i for i, message in enumerate(early) if message.is_sent), len(early))
    # A stage may have asked for the next one's gradients ahead of time.
    return sorted(received[:first_send], key=set(sent).__contains__)
