"""This module recognises master weights in a framework that rankmem does not know.

In mixed precision, an optimizer is often given a float32 copy of each parameter, and not the
parameter itself. The RoleScanner asks here about the tensors that an optimizer has and no module.
"""

import collections
from collections.abc import Iterable

import torch
from torch import Tensor

_LOW_PRECISION = (torch.float16, torch.bfloat16)


def find_originals(strays: list[Tensor], not_optimized: Iterable[Tensor]) -> dict[int, Tensor]:
    """Returns, by the id of each master among `strays`, the parameter that it is a copy of."""
    by_shape: dict[torch.Size, collections.deque[Tensor]] = collections.defaultdict(
        collections.deque
    )
    for parameter in not_optimized:
        if parameter.dtype in _LOW_PRECISION and parameter.requires_grad:
            by_shape[parameter.shape].append(parameter)
    return {
        id(stray): by_shape[stray.shape].popleft()
        for stray in strays
        if stray.dtype == torch.float32 and by_shape[stray.shape]
    }
