"""This module stops a lone rank once further steps would show nothing new.

The first step gives the optimizer its state, and the second is the first to run beside it. Later
ones may still need more: DDP rebuilds its buckets, ZeRO-3 begins to prefetch, and the allocator's
cache grows. So the rank goes on until two steps in a row have raised none of its figures.
"""

from typing import Any

import torch

from rankmem_simulator.alone import ending, reads

_QUIET_STEPS = 2
_MAX_STEPS = 10
# A script that keeps each step's loss grows for ever, by too little to matter.
_NEGLIGIBLE_BYTES = 4096
_NEGLIGIBLE_SHARE = 1e-5
_FIGURES = ("allocated_bytes.all.peak", "allocated_bytes.all.current", "reserved_bytes.all.peak")


class _Settling:
    def __init__(self) -> None:
        # The script may reset torch's peaks, so the highest values are kept here.
        self._highest = [0] * len(_FIGURES)
        self._quiet_steps = 0

    def after_update(self) -> None:
        if not ending.claim():
            return
        steps = ending.report["steps"] = ending.report["steps"] + 1
        reads.end_step()
        growth = self._measure_growth()
        is_quiet = steps > 2 and growth <= _NEGLIGIBLE_BYTES + _NEGLIGIBLE_SHARE * self._highest[0]
        self._quiet_steps = self._quiet_steps + 1 if is_quiet else 0
        if self._quiet_steps >= _QUIET_STEPS or (is_quiet and steps >= _MAX_STEPS):
            ending.stop("settled")
        if steps >= _MAX_STEPS:
            ending.stop(
                "unsettled",
                f"Memory still grew by {growth / 2**20:.2f} MiB in step {steps}, so a longer run "
                "may need more.",
            )

    def _measure_growth(self) -> int:
        """Returns the most by which a figure has risen above its highest value."""
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
        statistics = [torch.cuda.memory_stats(device) for device in devices]
        figures = [sum(each.get(name, 0) for each in statistics) for name in _FIGURES]
        pairs = list(zip(figures, self._highest, strict=True))
        self._highest = [max(pair) for pair in pairs]
        return max(int(now - before) for now, before in pairs)


def adapt(client_module: Any) -> None:
    client_module.client.after_update = _Settling().after_update
