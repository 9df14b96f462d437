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
from torch.nn.parameter import is_lazy

from rankmem import frameworks
from rankmem._registry import Registry, Tree

_NUMBER = re.compile(r"\d+")


class _Weight(NamedTuple):
    name: str
    shape: tuple[int, ...]
    is_trained: bool


def trained_parameters(registry: Registry) -> dict[int, Tensor]:
    """Returns the parameters that an optimizer has, by their ids."""
    return {id(each): each for each in registry.optimized_tensors() if _is_trainable(each)}


def digest(
    trees: Sequence[Tree], trained: Mapping[int, Tensor], ignore_numbers: bool
) -> dict[str, object] | None:
    """Returns a ModelDigest, or None if no module has a weight.

    `ignore_numbers` is for ranks that divide numbered parts of any name among themselves.
    """
    models = (list(_weights(tree, trained)) for tree in trees)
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


def _is_trainable(parameter: object) -> bool:
    return isinstance(parameter, Tensor) and parameter.requires_grad and not is_lazy(parameter)


def _weights(tree: Tree, trained: Mapping[int, Tensor]) -> Iterator[_Weight]:
    """A DTensor's `shape` is the unsharded one already."""
    seen: set[int] = set()
    for module, path in tree:
        sharded = frameworks.unsharded_parameters(module)
        own = [
            (name, parameter.shape, parameter)
            for name, parameter in list(vars(module).get("_parameters", {}).items())
            if _is_trainable(parameter)
        ]
        for parameters in (sharded, own):
            for name, shape, parameter in parameters:
                if len(shape) > 1 and parameter.requires_grad and id(parameter) not in seen:
                    whole_name = f"{path}.{name}" if path else name
                    yield _Weight(whole_name, tuple(shape), id(parameter) in trained)
            seen.update(id(parameter) for _, _, parameter in parameters)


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
