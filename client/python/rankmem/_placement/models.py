"""These functions make the digest of the rank's model, which is equal on ranks with equal work.

So the digest leaves out whatever differs among such ranks: how the weights are sharded, which
experts a rank has, biases (which tensor parallelism may keep on one rank), and all models but the
largest trained one. The functions keep no state, and no reference to a tensor.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from rankmem import frameworks

_NUMBER = re.compile(r"\d+")


class _Weight(NamedTuple):
    name: str
    shape: tuple[int, ...]
    is_trained: bool


def trained_parameters(optimizers: Iterable[Optimizer]) -> dict[int, Tensor]:
    """Returns the parameters that an optimizer has, by their ids."""
    return {
        id(parameter): parameter
        for optimizer in optimizers
        for group in vars(optimizer).get("param_groups", ())
        for parameter in group["params"]
        if _is_trainable(parameter)
    }


def digest(
    modules: Sequence[Module], trained: Mapping[int, Tensor], ignore_numbers: bool
) -> dict[str, object] | None:
    """Returns a ModelDigest, or None if no module has a weight.

    `ignore_numbers` is for ranks that divide numbered parts of any name among themselves.
    """
    children = {id(child) for module in modules for _, child in _children(module)}
    models = (list(_weights(root, trained)) for root in modules if id(root) not in children)
    weights = max(
        models, key=lambda model: (any(w.is_trained for w in model), _elements(model)), default=[]
    )
    if not weights:
        return None
    shapes = {(_common_name(weight.name, ignore_numbers), weight.shape) for weight in weights}
    return {
        "names": _hash({name for name, _ in shapes}),
        "shapes": _hash(shapes),
        "elements": str(_elements(weights)),
        "has_experts": any("expert" in name for name, _ in shapes),
    }


def _children(module: Module) -> list[tuple[str, Module]]:
    named = list(vars(module).get("_modules", {}).items())
    return [(name, child) for name, child in named if isinstance(child, Module)]


def _is_trainable(parameter: object) -> bool:
    return isinstance(parameter, Tensor) and parameter.requires_grad and not is_lazy(parameter)


def _weights(root: Module, trained: Mapping[int, Tensor]) -> Iterator[_Weight]:
    seen: set[int] = set()
    pending = [(root, "")]
    while pending:
        module, prefix = pending.pop()
        if id(module) in seen:
            continue
        seen.add(id(module))
        for name, shape, parameter in _unsharded_parameters(module, seen):
            if len(shape) > 1:
                yield _Weight(prefix + name, tuple(shape), id(parameter) in trained)
        for name, child in _children(module):
            is_wrapped = frameworks.is_wrapped_child(module, name)
            pending.append((child, prefix if is_wrapped else f"{prefix}{name}."))


def _unsharded_parameters(
    module: Module, seen: set[int]
) -> Iterator[tuple[str, Sequence[int], Tensor]]:
    """Yields names, shapes and parameters. A DTensor's `shape` is the unsharded one already."""
    attributes = vars(module)
    # FSDP1 keeps the names and shapes of the parameters that it has flattened.
    flat = getattr(attributes.get("_handle"), "flat_param", None)
    if flat is not None and _is_trainable(flat):
        originals = flat._params or [flat] * len(flat._fqns)
        seen.update(map(id, originals))
        yield from zip(flat._fqns, flat._shapes, originals, strict=False)
    for name, parameter in list(attributes.get("_parameters", {}).items()):
        if _is_trainable(parameter) and id(parameter) not in seen:
            seen.add(id(parameter))
            # DeepSpeed's ZeRO-3 leaves a parameter empty while it is not in use.
            yield name, getattr(parameter, "ds_shape", parameter.shape), parameter


def _elements(weights: Iterable[_Weight]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)


def _common_name(name: str, ignore_numbers: bool) -> str:
    """Makes `layers.2.experts.7.weight` into `layers.2.experts..weight`."""
    if ignore_numbers:
        return _NUMBER.sub("", name.lower())
    before, expert, after = name.lower().partition("expert")
    return before + expert + _NUMBER.sub("", after)


def _hash(items: Iterable[object]) -> str:
    text = "\n".join(sorted(map(ascii, items)))
    return str(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()))
