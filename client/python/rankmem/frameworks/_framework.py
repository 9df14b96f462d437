"""Framework is the form in which each file of this folder describes its framework."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module

from rankmem._probe import Role

# A parameter is given as itself or, if a framework has replaced it, by its module and name.
Original = Tensor | tuple[Module, str]
# A Share is a parameter, and the number of its elements that a flat buffer has.
Share = tuple[Original, int]


class Held(NamedTuple):
    """A tensor that a framework keeps outside modules and optimizers, or in another role.

    Attributes:
        role: What it is used as. Master weights are optimizer state.
        tensor: The tensor, a list of them, or None.
        owner: The parameter that it belongs to, or else the shares of several, in their order.
        stands_for: The tensor that an optimizer has in its place, whose state gets the same name.
    """

    role: Role
    tensor: object
    owner: Tensor | list[Share] | None = None
    stands_for: Tensor | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Framework:
    """What rankmem must know of one framework's internals. Set only the fields that apply.

    A class is given by its module and name, so that nothing is imported, and stands for its
    subclasses too. The functions run during a scan for roles, with `__torch_function__` disabled.
    They must keep no reference, and call no operator.

    Attributes:
        wrapped_children: The attributes in which the framework's wrappers keep the user's module,
            each with the wrappers' classes. Paths leave these attributes out, so that `module.fc`
            under DDP is shown as `fc`.
        held_tensors: For a class of module, a function that yields what the framework holds for
            one. If it fails, as in a version that we do not know, what it has yielded still counts.
        engines: The direct subclasses of Module that run the loop, each with its method that updates
            all weights. A call of that ends one step, however often it calls an optimizer.
        inner_tensors: Returns the tensors that hold the memory of a tensor subclass, or None if the
            subclass is not this framework's.
        generated_code: Returns the folders into which the framework writes Python code. Lines in
            those are not the user's own.
    """

    wrapped_children: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    held_tensors: Mapping[str, Callable[[Any], Iterable[Held]]] = dataclasses.field(
        default_factory=dict
    )
    engines: Mapping[str, str] = dataclasses.field(default_factory=dict)
    inner_tensors: Callable[[Tensor], Iterable[object] | None] | None = None
    generated_code: Callable[[], Iterable[str]] = tuple
