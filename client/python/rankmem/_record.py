"""This module describes a `record()` block's allocations by their paths, lines and shapes.

The probe has matched each allocation with its free already. This module runs once, on the thread
that leaves the block, and only looks up names.
"""

import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import get_args

import torch

from rankmem._memory import Allocation, Allocations, Frame, FrameKind, Outcome
from rankmem._probe import Capture
from rankmem._relay import library_paths

_Stack = tuple[Frame, ...]

_FRAME_KINDS: tuple[FrameKind, ...] = get_args(FrameKind)  # in the order of ring::FrameKind
_TORCH = os.path.dirname(torch.__file__) + os.sep
_RANKMEM = os.path.dirname(__file__) + os.sep


def describe_capture(
    capture: Capture, module_paths: Mapping[int, str], callers: Sequence[tuple[str, str]]
) -> Outcome:
    """`callers` has the file and function of each caller of the block, outermost first."""
    stacks = _stacks_by_site(capture, module_paths)
    libraries = tuple(path + os.sep for path in library_paths())

    @functools.cache
    def made_at(site: int, operator: int) -> Allocation:
        stack, longer = stacks[site], stacks[operator]
        if longer[: len(stack)] == stack:
            stack = longer
        python = tuple(frame for frame in stack if frame.kind == "python")
        own = [index for index, frame in enumerate(python) if not frame.file.startswith(libraries)]
        place, *called = python[own[-1] if own else -1 :] or [Frame("python", "")]
        path = (frame for frame in _without(callers, stack) if not frame.file.startswith(_TORCH))
        return Allocation(
            bytes=0,
            device="",
            path=tuple(path),
            file=place.file,
            line=place.line,
            freed=False,
            stack=python,
            library_frame=next(
                (frame for frame in reversed(called) if _is_in_library(frame)), None
            ),
        )

    @functools.cache
    def type_and_shape(site: int) -> tuple[str, tuple[int, ...] | None]:
        if site == 0:
            return "", None
        _, _, name, *_ = capture.sites[site - 1]
        dtype, _, sizes = capture.texts[name - 1].removesuffix("]").partition("[")
        if not re.fullmatch(r"[\d,]*", sizes):
            return "", None
        return dtype, tuple(int(size) for size in sizes.split(",") if size)

    allocations = []
    for size, device, site, operator, freed, shape_site in capture.allocations:
        dtype, shape = type_and_shape(shape_site)
        name = f"cuda:{device - 1}" if device else "cpu"
        allocations.append(
            dataclasses.replace(
                made_at(site, operator),
                bytes=size,
                device=name,
                freed=freed,
                dtype=dtype,
                shape=shape,
            )
        )
    return Outcome(Allocations(allocations), capture.changes)


def _is_in_library(frame: Frame) -> bool:
    return "-packages/" in frame.file and not frame.file.startswith((_TORCH, _RANKMEM))


def _stacks_by_site(capture: Capture, module_paths: Mapping[int, str]) -> list[_Stack]:
    texts = ["", *capture.texts]
    stacks: list[_Stack] = [()]
    for kind, parent, name, file, line, module in capture.sites:
        stack = stacks[parent]
        if kind <= len(_FRAME_KINDS):  # the other kinds name tensors
            text = module_paths.get(module, texts[name])
            if _FRAME_KINDS[kind - 1] == "module":
                # A test's paths must not depend on the models that other tests have left behind.
                text = text.split(":", 1)[-1]
            stack += (Frame(_FRAME_KINDS[kind - 1], text, texts[file], line),)
        stacks.append(stack)
    return stacks


def _without(callers: Sequence[tuple[str, str]], stack: _Stack) -> _Stack:
    """Leaves out the callers of the function that has the `with`, such as pytest's."""
    outer = iter(callers)
    for index, frame in enumerate(stack):
        if frame.kind == "python" and (frame.file, frame.name) != next(outer, None):
            return stack[index:]
    return stack
