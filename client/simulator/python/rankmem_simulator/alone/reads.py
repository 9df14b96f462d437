"""This module tells the blind reads that can change sizes from the harmless ones.

The simulator calls it at each blind read, on the reading thread. The first read at a place is
judged by what is read, and by what the source does with it (read_uses.py):

    memory of no tensor of the script   An operator needs a size, as `nonzero` and `x[mask]` do.
    integers or booleans                They may become a size or choose a branch.
    floats                              They are losses, norms and metrics.

A loop that waits for a blind read to change would never end, so it ends the process.
"""

import dataclasses
import gc
import os
import sys
import time
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

import torch

from rankmem_simulator.alone import ending, native
from rankmem_simulator.alone.read_uses import Use, use_at

_MAX_UNCERTAIN_READS = 100
# A loop has gone on too long after this many turns, or after fewer that take long.
_MAX_TURNS = 1000
_MAX_SLOW_TURNS = 50
_SLOW_SECONDS = 20

_NOT_THE_SCRIPT = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)
# These parts of torch read values only to print, initialise, check or save tensors.
_HARMLESS_FILES = (
    "/torch/_tensor_str.py",
    "/torch/nn/init.py",
    "/torch/serialization.py",
    "/torch/distributed/checkpoint/",
    "/torch/distributed/pipelining/",
)


@dataclasses.dataclass
class _Loop:
    start: float = dataclasses.field(default_factory=time.process_time)
    turns: int = 0


_Place = tuple[tuple[CodeType, int], ...]
_decides: dict[_Place, bool] = {}
_loops: dict[_Place, _Loop] = {}


def end_step() -> None:
    """A loop that trains is stopped in the usual way, whatever it waits for."""
    _loops.clear()


def note_uncertain(what: str, frame: FrameType | None = None) -> None:
    """Reports the innermost line outside torch. An empty `what` stands for its expression."""
    frame = _script_frame(frame or sys._getframe())
    read = {
        "file": frame.f_code.co_filename,
        "line": frame.f_lineno,
        "function": frame.f_code.co_name,
        "what": what or use_at(frame).expression,
    }
    listed = ending.report["uncertain_reads"]
    if read not in listed and len(listed) < _MAX_UNCERTAIN_READS:
        listed.append(read)


def _outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _script_frame(innermost: FrameType) -> FrameType:
    frames = _outward(innermost)
    return next(
        (f for f in frames if not f.f_code.co_filename.startswith(_NOT_THE_SCRIPT)), innermost
    )


def _tensor_at(address: int) -> Any:
    """Returns a tensor of Python's that begins at `address`. It is most likely a young object."""
    with torch._C.DisableTorchFunction():
        for generation in range(3):
            for item in gc.get_objects(generation):
                if type(item) in (torch.Tensor, torch.nn.Parameter) and _begins_at(item, address):
                    return item
    return None


def _begins_at(tensor: Any, address: int) -> bool:
    try:
        return bool(tensor.is_cuda and tensor.data_ptr() == address)
    except RuntimeError:  # A sparse tensor has no single address.
        return False


def _can_change_sizes(frame: FrameType, use: Use, address: int, size: int) -> bool:
    if use.is_only_shown or any(part in frame.f_code.co_filename for part in _HARMLESS_FILES):
        return False
    tensor = _tensor_at(address)
    if tensor is None:
        # An operator reads one count or one flag. More is a copy of a tensor that has gaps.
        return size <= torch.int64.itemsize and not (size == 1 and use.is_check)
    return not (tensor.is_floating_point() or tensor.is_complex() or use.is_check or use.is_tally)


def _on_blind_read(address: int, size: int) -> None:
    frame = sys._getframe().f_back
    if frame is None:  # Autograd's thread repeats what the forward pass has read.
        return
    frames = list(_outward(frame))
    place = tuple((each.f_code, each.f_lasti) for each in frames)
    if place not in _decides:
        _decides[place] = _can_change_sizes(frame, use_at(_script_frame(frame)), address, size)
        if _decides[place]:
            note_uncertain("", frame)
    # A read that decides nothing by its type still does as a loop's own condition.
    for each in frames if _decides[place] else [_script_frame(frame)]:
        use = use_at(each)
        if use.ends_loop and not (use.is_check and not _decides[place]):
            _count_turn(place, each)
            break


def _count_turn(place: _Place, frame: FrameType) -> None:
    # Each call of a function has a new loop. Holding the frame would keep its tensors alive, and
    # its id is reused, so it is marked by a flag that only debuggers read.
    if frame.f_trace_lines:
        frame.f_trace_lines = False
        _loops.pop(place, None)
    loop = _loops.setdefault(place, _Loop())
    loop.turns += 1
    is_slow = time.process_time() - loop.start > _SLOW_SECONDS
    if loop.turns >= (_MAX_SLOW_TURNS if is_slow else _MAX_TURNS) and ending.claim():
        note_uncertain("", frame)
        ending.stop(
            "blind_loop",
            f"The loop at {frame.f_code.co_filename}:{frame.f_lineno}, in {frame.f_code.co_name}, "
            f"has waited {loop.turns} turns for a value from the GPU to change. A simulated GPU "
            "computes nothing, so it never will. Give the loop a fixed length, or leave it out "
            "when RANKMEM_SIMULATED_GPU is set.",
        )


def adapt(_torch: object) -> None:
    native.listen_to_blind_reads(_on_blind_read)
