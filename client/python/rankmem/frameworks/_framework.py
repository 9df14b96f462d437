"""Framework is the form in which each file of this folder describes its framework."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module

from rankmem._probe import Role

# A parameter is given as itself or, if a framework has replaced it, by its module and name.
Original = Tensor | tuple[Module, str]
# A Share is a parameter, and the number of its elements that a flat buffer has.
Share = tuple[Original, int]
# A parameter's name within a module, its shape before sharding, and the tensor that is trained.
Unsharded = tuple[str, Sequence[int], Tensor]


class Stages(NamedTuple):
    """The stages of a pipeline that one rank runs."""

    numbers: list[int]
    microbatches_in_flight: int | None = None  # None has its messages counted, and 0 is not known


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
        engines: The direct subclasses of Module that run the loop, each with its method that
            updates all weights. A call of that ends one step, however often it calls an optimizer.
        unsharded_parameters: Yields those parameters of a module that no longer have their name or
            their shape. Ranks are peers if their models have the same ones.
        stages: Returns the rank's stages, or None if the framework runs no pipeline. It gets all
            modules, and whether it may search Python's heap, which takes tens of milliseconds.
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
    unsharded_parameters: Callable[[Module], Iterable[Unsharded]] | None = None
    stages: Callable[[Sequence[Module], bool], Stages | None] | None = None
    inner_tensors: Callable[[Tensor], Iterable[object] | None] | None = None
    generated_code: Callable[[], Iterable[str]] = tuple
