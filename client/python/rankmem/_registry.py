"""The Registry knows the process's modules and optimizers, and each module's path in its model.

It holds only weak references, so it keeps none of them alive. The Client owns it, and the hooks
fill it on whichever thread makes a module or an optimizer.
"""

import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from rankmem import frameworks

T = TypeVar("T")
# A Tree has the modules of one model with their paths. Its root comes first, whose path is empty.
Tree = list[tuple[Module, str]]


class IdentitySet(Generic[T]):
    """A weak set that asks nothing of its members, which may have their own `__eq__`."""

    def __init__(self) -> None:
        self._members: dict[int, weakref.ref[T]] = {}
        self._dead: list[weakref.ref[T]] = []

    def add(self, member: T) -> bool:
        """Returns whether it is new."""
        if member in self:
            return False
        if len(self._dead) > max(len(self._members) // 2, 64):
            self.prune()
        # A built-in callback, since a Python function could run inside torch.compile's tracing.
        self._members[id(member)] = weakref.ref(member, self._dead.append)
        return True

    @property
    def has_dead_members(self) -> bool:
        return bool(self._dead)

    def prune(self) -> None:
        """Forgets the members that have been collected."""
        self._dead.clear()
        self._members = {key: ref for key, ref in self._members.copy().items() if ref() is not None}

    def __contains__(self, member: object) -> bool:
        known = self._members.get(id(member))
        return known is not None and known() is member

    def __bool__(self) -> bool:
        return bool(self._members)

    def __iter__(self) -> Iterator[T]:
        members = [ref() for ref in list(self._members.values())]
        return (member for member in members if member is not None)


class Registry:
    def __init__(self) -> None:
        self.modules: IdentitySet[Module] = IdentitySet()
        self.optimizers: IdentitySet[Optimizer] = IdentitySet()

    def trees(self) -> list[Tree]:
        """Returns the models, oldest first. A module that two of them share is in the first."""
        modules = list(self.modules)
        children = {id(child) for module in modules for _, child in _children(module)}
        seen: set[int] = set()
        trees = []
        # Roots come first. Whatever is left after them is part of a cycle.
        for root in sorted(modules, key=lambda module: id(module) in children):
            tree: Tree = []
            pending = [(root, "")]
            while pending:
                module, path = pending.pop()
                if id(module) in seen:
                    continue
                seen.add(id(module))
                tree.append((module, path))
                self.modules.add(module)
                for name, child in reversed(_children(module)):
                    pending.append((child, _child_path(module, path, name)))
            if tree:
                trees.append(tree)
        return trees

    def optimized_tensors(self) -> Iterator[Tensor]:
        for optimizer in self.optimizers:
            yield from parameters_of(optimizer)


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    groups = vars(optimizer).get("param_groups", ())
    return [parameter for group in groups for parameter in group["params"]]


def _children(module: Module) -> list[tuple[str, Module]]:
    children = list(vars(module).get("_modules", {}).items())
    return [(name, child) for name, child in children if isinstance(child, Module)]


def _child_path(parent: Module, path: str, name: str) -> str:
    if frameworks.is_wrapped_child(parent, name):
        return path
    return f"{path}.{name}" if path else name
