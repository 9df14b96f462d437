"""The Registry knows the process's modules and optimizers, and each module's path in its model.

It holds only weak references, so it keeps none of them alive. The Client owns it, and the hooks
fill it on whichever thread makes a module or an optimizer.
"""

import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

from torch.nn import Module
from torch.optim import Optimizer

from rankmem import frameworks

T = TypeVar("T")


class IdentitySet(Generic[T]):
    """A weak set that asks nothing of its members, which may have their own `__eq__`."""

    def __init__(self) -> None:
        self._members: dict[int, weakref.ref[T]] = {}
        self._dead: list[weakref.ref[T]] = []

    def add(self, member: T) -> bool:
        """Returns whether it is new."""
        known = self._members.get(id(member))
        if known is not None and known() is member:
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

    def __bool__(self) -> bool:
        return bool(self._members)

    def __iter__(self) -> Iterator[T]:
        members = [ref() for ref in list(self._members.values())]
        return (member for member in members if member is not None)


class Registry:
    def __init__(self) -> None:
        self.modules: IdentitySet[Module] = IdentitySet()
        self.optimizers: IdentitySet[Optimizer] = IdentitySet()

    def module_paths(self) -> list[tuple[Module, str]]:
        """Returns every module with its path below its root. A root has its class's name."""
        modules = list(self.modules)
        children = {id(child) for module in modules for _, child in _children(module)}
        paths: dict[int, tuple[Module, str]] = {}
        # Roots come first. Whatever is left after them is part of a cycle.
        for root in sorted(modules, key=lambda module: id(module) in children):
            pending = [(root, "")]
            while pending:
                module, path = pending.pop()
                if id(module) in paths:
                    continue
                paths[id(module)] = (module, path or type(module).__name__)
                self.modules.add(module)
                for name, child in reversed(_children(module)):
                    pending.append((child, _child_path(module, path, name)))
        return list(paths.values())


def _children(module: Module) -> list[tuple[str, Module]]:
    children = list(vars(module).get("_modules", {}).items())
    return [(name, child) for name, child in children if isinstance(child, Module)]


def _child_path(parent: Module, path: str, name: str) -> str:
    if frameworks.is_wrapped_child(parent, name):
        return path
    return f"{path}.{name}" if path else name
