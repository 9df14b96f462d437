"""Reads the records that the probe has captured; client/ring/record.h has their layouts."""

import dataclasses
import os
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import get_args

import torch

from rankmem._memory import Allocation, Allocations, Frame, FrameKind, Outcome
from rankmem._relay import library_paths

_EVENT = struct.Struct("<BBHIqQQ")
_SITE = struct.Struct("<BB2xIIII4xQ")
_TEXT_PIECE_BYTES = 30
_ALLOCATE, _FREE, _FREE_IN_CALL, _SWITCH_THREAD, _BEGIN_OPERATOR, _END_OPERATOR = 1, 2, 3, 8, 9, 10
_FREE_BY_COLLECTOR = 18
_TEXT, _SITE_DEFINITION = 128, 129
_FRAME_KINDS: tuple[FrameKind, ...] = get_args(FrameKind)
_TORCH = os.path.dirname(torch.__file__) + os.sep


class _Sites:
    def __init__(
        self, outer_frames: Sequence[tuple[str, str]], module_paths: Mapping[int, str]
    ) -> None:
        self._module_paths = module_paths
        self._outer_frames = outer_frames
        self._texts = [""]
        self._text = b""
        self._stacks: list[tuple[Frame, ...]] = [()]
        self._libraries = tuple(path + os.sep for path in library_paths())

    def add_text(self, record: bytes) -> None:
        self._text += record[2 : 2 + record[1]]
        if record[1] < _TEXT_PIECE_BYTES:
            self._texts.append(self._text.decode(errors="replace"))
            self._text = b""

    def add_site(self, record: bytes) -> None:
        _, kind, parent, name, file, line, module = _SITE.unpack(record)
        stack = self._stacks[parent]
        if kind <= len(_FRAME_KINDS):  # the others name tensors
            text = self._module_paths.get(module, self._texts[name])
            stack += (Frame(_FRAME_KINDS[kind - 1], text, self._texts[file], line),)
        self._stacks.append(stack)

    def describe(self, site: int, operator: int) -> tuple[tuple[Frame, ...], str, int]:
        """The path, file and line of what `site` allocates while `operator` is running."""
        stack, longer = self._stacks[site], self._stacks[operator]
        if longer[: len(stack)] == stack:
            stack = longer
        python = [frame for frame in stack if frame.kind == "python"]
        own = [frame for frame in python if not frame.file.startswith(self._libraries)]
        place = (own or python or [Frame("python", "")])[-1]
        path = (frame for frame in self._within_block(stack) if not frame.file.startswith(_TORCH))
        return tuple(path), place.file, place.line

    def _within_block(self, stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
        """Leaves out the callers of the function with the `with`, such as pytest's."""
        outer = iter(self._outer_frames)
        for index, frame in enumerate(stack):
            if frame.kind == "python" and (frame.file, frame.name) != next(outer, None):
                return stack[index:]
        return stack


def read_capture(
    records: bytes, module_paths: Mapping[int, str], outer_frames: Sequence[tuple[str, str]]
) -> Outcome:
    """`outer_frames` are the file and function of each caller of the block, outermost first."""
    sites = _Sites(outer_frames, module_paths)
    described: dict[tuple[int, int], tuple[tuple[Frame, ...], str, int]] = {}
    operators: dict[int, list[int]] = defaultdict(list)
    running = operators[-1]
    allocations: list[Allocation] = []
    live: dict[int, int] = {}  # indices by the probe's ids
    changes: list[int] = []

    for position in range(0, len(records), _EVENT.size):
        record = records[position : position + _EVENT.size]
        kind, device, value, site, _, number, size = _EVENT.unpack(record)
        if kind == _TEXT:
            sites.add_text(record)
        elif kind == _SITE_DEFINITION:
            sites.add_site(record)
        elif kind == _SWITCH_THREAD:
            running = operators[value]
        elif kind == _BEGIN_OPERATOR:
            running.append(site)
        elif kind == _END_OPERATOR and running:
            running.pop()
        elif kind == _ALLOCATE:
            key = (site, running[-1] if running else 0)
            if key not in described:
                described[key] = sites.describe(*key)
            name = f"cuda:{device - 1}" if device else "cpu"
            live[number] = len(allocations)
            changes.append(len(allocations))
            allocations.append(Allocation(size, name, *described[key], freed=False))
        elif kind in (_FREE, _FREE_IN_CALL, _FREE_BY_COLLECTOR) and number in live:
            index = live.pop(number)
            changes.append(index)
            allocations[index] = dataclasses.replace(allocations[index], freed=True)

    return Outcome(Allocations(allocations), changes)
