"""This module adapts torch's Python code to simulated GPUs.

Each function in `ADAPTERS` runs once, when the module that it is listed under is imported.
"""

from __future__ import annotations

import atexit
import functools
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CUDA_VERSIONS = ("12", "13")
_OBJECT_COLLECTIVES = (
    "all_gather_object",
    "broadcast_object_list",
    "gather_object",
    "recv_object_list",
    "scatter_object_list",
    "send_object_list",
)


def _require_cuda(version: Any) -> None:
    """Without this check, the job would quietly train on the CPU."""
    if version.cuda and version.cuda.partition(".")[0] in _CUDA_VERSIONS:
        return
    build = f"is built for CUDA {version.cuda}" if version.cuda else "has no CUDA"
    raise SystemExit(
        f"rankmem: --simulate-gpus needs a torch that is built for CUDA 12 or 13, but torch "
        f"{version.__version__} {build}. Install the one from PyPI, which needs no GPU: "
        f"{sys.executable} -m pip install --force-reinstall torch"
    )


def _let_autograd_finish_at_exit(cuda: Any) -> None:
    """A GPU's autograd thread takes the GIL once more after `backward` has returned, and aborts the
    process if Python is shutting down by then. With no kernel to wait for, a job often gets there.
    """
    atexit.register(lambda: time.sleep(0.1 if cuda.is_initialized() else 0))


def _make_object_collectives_exact(c10d: Any) -> None:
    def exact(collective: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(collective)
        def with_exact_sizes(*args: Any, **kwargs: Any) -> Any:
            from rankmem_simulator.exact_sizes import ExactSizes

            with ExactSizes():
                return collective(*args, **kwargs)

        return with_exact_sizes

    for name in _OBJECT_COLLECTIVES:
        setattr(c10d, name, exact(getattr(c10d, name)))


ADAPTERS = {
    "torch.version": _require_cuda,
    "torch.cuda": _let_autograd_finish_at_exit,
    "torch.distributed.distributed_c10d": _make_object_collectives_exact,
}
