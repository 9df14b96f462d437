"""ExactSizes lets collectives of Python objects work, although simulated kernels compute nothing.

To send objects over NCCL, torch pickles them into tensors, and computes their sizes and offsets on
the GPU. The simulated NCCL delivers the bytes. This module supplies the arithmetic, on the calling
thread and for the length of one collective.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

# With `zeros`, these are all that those collectives would launch a kernel for.
_COMPUTED = {"add", "add_", "cat", "gt", "max", "sum"}


class ExactSizes(TorchFunctionMode):
    """Computes on the CPU, and copies each result to the GPU, where the simulator remembers it."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "zeros" and "device" in kwargs:
            return func(*args, **{**kwargs, "device": "cpu"}).to(kwargs["device"])
        on_gpu = [leaf for leaf in tree_leaves(args) if getattr(leaf, "is_cuda", False)]
        if on_gpu and name == "resize_":
            return _resize_with_zeros(args[0], int(args[1]))
        if not on_gpu or name not in _COMPUTED:
            return func(*args, **kwargs)
        result = func(*tree_map_only(torch.Tensor, torch.Tensor.cpu, args), **kwargs)
        return args[0].copy_(result) if name.endswith("_") else result.to(on_gpu[0].device)


def _resize_with_zeros(tensor: torch.Tensor, length: int) -> torch.Tensor:
    """A message with unknown padding would be unknown as a whole."""
    padded = torch.zeros(length, dtype=tensor.dtype, device="cpu")
    padded[: len(tensor)] = tensor.cpu()
    return tensor.resize_(length).copy_(padded)
