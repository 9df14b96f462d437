"""This module ends a lone rank before its weights fill the host's memory.

A weight takes no memory until it is written, and its values never reach a kernel. So large weights
on the CPU are left without their random values, and a model that is too large is found in a moment.
"""

import functools
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from rankmem_simulator.alone import ending

_MIN_SKIPPED_BYTES = 2**20
_RANDOM_FILLS = (
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
)
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# The rest is for Python, torch and the rest of the host.
_USABLE_SHARE = 0.9


@functools.cache
def _room_bytes() -> int:
    """Returns what the host had available when the first weight was made."""
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    limits = [Path(path).read_text().strip() for path in _CGROUP_LIMITS if os.path.exists(path)]
    sizes = [int(fields["MemAvailable:"]) * 1024, *(int(each) for each in limits if each.isdigit())]
    return int(_USABLE_SHARE * min(sizes))


def _stop(needed_bytes: int, subject: str, remedy: str) -> None:
    if ending.claim():
        ending.stop(
            "host_memory",
            f"{subject} at least {needed_bytes / 2**30:.1f} GiB of weights on the CPU, and this "
            f"host has room for {_room_bytes() / 2**30:.1f} GiB. A plan needs no real weights. "
            f"{remedy}",
        )


def _bytes_on_cpu(tensor: Any) -> int:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return (
        int(tensor.nbytes) if is_plain and tensor.is_cpu and tensor.layout == torch.strided else 0
    )


class _Weights:
    def __init__(self) -> None:
        self._modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._most_bytes = 0  # Weights may have been moved or freed since they were counted.

    def on_parameter(self, module: Any, name: str, parameter: Any) -> None:
        if torch.compiler.is_compiling() or not (size := _bytes_on_cpu(parameter)):
            return
        # A weak reference to the parameter itself would keep torch from swapping it.
        self._modules[id(module)] = module
        self._most_bytes += size
        if self._most_bytes <= _room_bytes():
            return
        held = {
            id(each): each
            for owner in list(self._modules.values())
            for key, each in owner._parameters.items()
            if not (owner is module and key == name)
        }
        self._most_bytes = sum(map(_bytes_on_cpu, (held | {id(parameter): parameter}).values()))
        if self._most_bytes > _room_bytes():
            _stop(
                self._most_bytes,
                "The script puts",
                'Build the model under `with torch.device("meta"):` and call `to_empty` after '
                'sharding it, or under `with torch.device("cuda"):`. With transformers, use '
                "`from_config` there in place of `from_pretrained`.",
            )


def _skipped_for_large_weights(fill: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(fill)
    def fill_unless_large(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(tensor, torch.nn.Parameter) and _bytes_on_cpu(tensor) >= _MIN_SKIPPED_BYTES:
            return tensor
        return fill(tensor, *args, **kwargs)

    return fill_unless_large


def _checked(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_if_it_fits(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_file = isinstance(f, str | os.PathLike) and os.path.isfile(f)
        to_cpu = str(map_location) in ("None", "cpu") and not kwargs.get("mmap")
        if is_file and to_cpu and (size := os.path.getsize(f)) > _room_bytes():
            _stop(
                size,
                f"Loading {f} would put",
                "Pass `mmap=True` to `torch.load`, or skip it when RANKMEM_SIMULATED_GPU is set.",
            )
        return load(f, map_location, *args, **kwargs)

    return load_if_it_fits


def adapt(module: Any) -> None:
    """`module` is torch."""
    module.nn.modules.module.register_module_parameter_registration_hook(_Weights().on_parameter)
    for name in _RANDOM_FILLS:
        setattr(module.nn.init, name, _skipped_for_large_weights(getattr(module.nn.init, name)))
    module.load = _checked(module.load)
