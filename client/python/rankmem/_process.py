"""These functions tell the Client what kind of process it is in.

Only ranks send their memory under the job's name. Launchers and data loader workers send nothing,
and a process that a rank starts is a helper, with a run of its own.
"""

import multiprocessing
import multiprocessing.util
import os
import sys
from collections.abc import Callable

import torch

from rankmem._hooks import call_before

_RANK_PID = "RANKMEM_RANK_PID"
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
# These launchers end a worker without letting Python exit, even after a success. Each calls the
# named function of the named module in the worker first.
_LAST_CALLS = {"ray.train.torch.config": "_shutdown_torch"}


def was_started_by_python() -> bool:
    """Returns whether another Python started this one, as `mp.spawn` and data loaders do."""
    importing_main = getattr(multiprocessing.current_process(), "_inheriting", False)
    return importing_main or descends_from_a_rank() or multiprocessing.parent_process() is not None


def descends_from_a_rank() -> bool:
    return os.environ.get(_RANK_PID, str(os.getpid())) != str(os.getpid())


def is_loader_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def process_group() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def launcher_rank() -> str:
    return next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "")


def mark_as_rank(on_exit: Callable[[], None], helper: bool) -> None:
    """Also has `on_exit` called at each orderly end of the process that skips `atexit`."""
    if not helper:
        os.environ[_RANK_PID] = str(os.getpid())
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, on_exit, exitpriority=0)
    for module, function in _LAST_CALLS.items():
        if hasattr(sys.modules.get(module), function):
            call_before(sys.modules[module], function, on_exit)
