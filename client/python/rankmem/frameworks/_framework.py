"""Framework is the form in which each file of this folder describes its framework."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping

from torch import Tensor
from torch.nn import Module


@dataclasses.dataclass(frozen=True, kw_only=True)
class Framework:
    """What rankmem must know of one framework's internals. Set only the fields that apply.

    Attributes:
        wrapped_children: The attributes in which the framework's wrappers keep the user's module,
            each with the wrapper's class, or with `Module` if the name alone is distinctive. Paths
            leave these attributes out, so that `module.fc` under DDP is shown as `fc`.
        inner_tensors: Returns the tensors that hold the memory of a tensor subclass, or None if the
            subclass is not this framework's. It runs during a scan for roles, with
            `__torch_function__` disabled, and must keep no reference.
        generated_code: Returns the folders into which the framework writes Python code. Lines in
            those are not the user's own.
    """

    wrapped_children: Mapping[str, type[Module]] = dataclasses.field(default_factory=dict)
    inner_tensors: Callable[[Tensor], Iterable[object] | None] | None = None
    generated_code: Callable[[], Iterable[str]] = tuple
