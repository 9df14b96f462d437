"""Gauges tells the probe of the memory that only Python can ask about: pinned memory and NCCL's.

The Client's session owns one, and calls it on the thread that ends each step.
"""

import os
import time
from typing import Any

import torch

from rankmem._errors import OwnErrors
from rankmem._probe import Probe

_INTERVAL_SECONDS = 1.0
_STEPS_ALWAYS_READ = 3  # most buffers are allocated in the first steps


class Gauges:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._steps = 0
        self._due = 0.0

    def read(self) -> None:
        """Reads the gauges if that is due. Call this before the end of each step."""
        self._steps += 1
        if self._steps > _STEPS_ALWAYS_READ and time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _INTERVAL_SECONDS
        if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            self._probe.report_pinned(0)
            return
        if (pinned := pinned_bytes(torch.cuda.host_memory_stats_as_nested_dict())) is not None:
            self._probe.report_pinned(pinned)
        self._probe.report_nccl(communicators(_gpu_backends()))


def pinned_bytes(statistics: dict[str, Any]) -> int | None:
    """Returns what the host allocator holds: `reserved` in older torch, `allocated` in newer."""
    held = statistics.get("reserved_bytes") or statistics.get("allocated_bytes")
    return int(held["current"]) if held else None


def communicators(backends: list[Any]) -> list[tuple[int, int]]:
    """Returns each `ncclComm_t` that exists, with the one whose buffers it shares or 0."""
    pairs = ((_handle_of(backend), _handle_of(_shares_with(backend))) for backend in backends)
    return [pair for pair in pairs if pair[0]]


def _gpu_backends() -> list[Any]:
    if not torch.distributed.is_available() or not torch.distributed.is_initialized():
        return []
    backends = []
    for group in list(torch.distributed.distributed_c10d._world.pg_map):
        with OwnErrors(RuntimeError):  # it has none
            backends.append(group._get_backend(torch.device("cuda")))
    return backends


def _handle_of(backend: Any) -> int:
    with OwnErrors(AttributeError, RuntimeError):  # it is not NCCL's, or has been aborted
        return int(backend._comm_ptr())
    return 0


def _shares_with(backend: Any) -> Any:
    options = getattr(backend, "options", None)
    configured = getattr(getattr(options, "config", None), "split_share", 0)
    shares = os.environ.get("NCCL_COMM_SPLIT_SHARE_RESOURCES", str(configured)) == "1"
    return getattr(options, "split_from", None) if shares else None
