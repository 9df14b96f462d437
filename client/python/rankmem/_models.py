"""This module gives every module its path, and tells a job's several models apart.

The main model is the one that is trained, and its paths are those of `named_modules()`. The paths
of another model, such as a teacher or a reference, begin with the name that the program has for
it, as in `teacher:layers.0`. So do those of a second trained model whose paths would be the same.

The RoleScanner calls it, on the thread that scans.
"""

import dataclasses
import itertools
import re
import sys
import traceback
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module

from rankmem._errors import OwnErrors
from rankmem._registry import IdentitySet, Registry, Tree

Variable = tuple[str, object]

_MAX_ITEMS_SEARCHED = 1000  # in one list, dictionary or object


class ModulePath(NamedTuple):
    module: Module
    path: str
    is_main_model: bool


@dataclasses.dataclass
class _Model:
    tree: Tree
    parameters: dict[str, Tensor]
    priority: tuple[bool, ...]  # the highest is that of the main model


class ModelNamer:
    def __init__(
        self, registry: Registry, local_variables: Callable[[], list[list[Variable]]]
    ) -> None:
        self._registry = registry
        self._local_variables = local_variables
        self._names: dict[int, tuple[weakref.ref[Module], str]] = {}  # by the root's id
        # DeepSpeed and Megatron take a model's parameters out of its optimizer again.
        self._ever_optimized: IdentitySet[Module] = IdentitySet()

    def paths(self, optimized: set[int]) -> list[ModulePath]:
        """Returns every module with its path. The root of a model is named after its class.

        `optimized` has the ids of the optimizers' parameters.
        """
        models = [self._describe(tree, optimized) for tree in self._registry.trees()]
        others = _other_than_main(models)
        self._find_names([model.tree for model in others])
        paths = []
        for model in models:
            _, name = self._names.get(id(model.tree[0][0]), (None, ""))
            is_main = bool(model.parameters) and not name
            for module, path in model.tree:
                whole = f"{name}{':' if name else ''}{path or type(module).__name__}"
                paths.append(ModulePath(module, whole, is_main and not path))
        return paths

    def _describe(self, tree: Tree, optimized: set[int]) -> _Model:
        parameters = {
            f"{path or type(module).__name__}.{key}": tensor
            for module, path in tree
            for key, tensor in list(vars(module).get("_parameters", {}).items())
            if isinstance(tensor, Tensor)
        }
        is_optimized = any(id(tensor) in optimized for tensor in parameters.values())
        if is_optimized:
            self._ever_optimized.add(tree[0][0])
        was_optimized = any(module in self._ever_optimized for module, _ in tree)
        needs_gradients = any(tensor.requires_grad for tensor in parameters.values())
        return _Model(tree, parameters, (is_optimized, was_optimized, needs_gradients))

    def _find_names(self, trees: list[Tree]) -> None:
        """Leaves a name for each of these models, and for no other. Each keeps the one it has."""
        known, self._names = self._names, {}
        for tree in trees:
            if (entry := known.get(id(tree[0][0]))) and entry[0]() is tree[0][0]:
                self._names[id(tree[0][0])] = entry
        unnamed = [tree for tree in trees if id(tree[0][0]) not in self._names]
        if not unnamed:
            return
        variables = _names_of_modules(self._local_variables())
        taken = {name for _, name in self._names.values()}
        for tree in unnamed:
            # The program may know the model with or without its wrappers, whose path is the same.
            wrappers = [module for module, path in tree if not path]
            found = (variables[id(module)] for module in wrappers if id(module) in variables)
            name = re.sub(r"[:.]", "_", next(found, type(wrappers[-1]).__name__))
            name = f"{name}#{len(taken) + 1}" if name in taken else name
            taken.add(name)
            self._names[id(wrappers[0])] = (weakref.ref(wrappers[0]), name)


def _other_than_main(models: list[_Model]) -> list[_Model]:
    """A pipeline's stages may be several models with different paths, which are all main ones."""
    models = [model for model in models if model.parameters]
    highest = max((model.priority for model in models), default=None)
    taken: set[str] = set()
    others = []
    for model in models:
        if model.priority == highest and taken.isdisjoint(model.parameters):
            taken.update(model.parameters)
        else:
            others.append(model)
    return others


def _names_of_modules(local_scopes: list[list[Variable]]) -> dict[int, str]:
    """Returns the program's names for modules by their ids. Outer callers outrank inner ones."""
    # No frame may be kept in a variable. That would be a cycle, which holds the callers' tensors.
    namespaces = [frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe())]
    global_scopes = {id(each): list(each.items()) for each in reversed(namespaces)}
    names: dict[int, str] = {}
    for variables in (*global_scopes.values(), *local_scopes):
        members = [member for variable in variables for member in _members(*variable)]
        for name, value in (*variables, *members):
            if issubclass(type(value), Module) and type(name) is str and name not in ("self", "_"):
                names.setdefault(id(value), name)
    return names


def _members(name: str, value: Any) -> list[Variable]:
    """Returns the items of a container, or the attributes of an object such as a trainer."""
    kind = type(value)
    members: Iterable[Variable] = ()
    with OwnErrors(Exception):
        if kind is list or kind is tuple:
            members = zip((f"{name}[{index}]" for index in itertools.count()), value, strict=False)
        elif kind is dict:
            members = value.items()
        elif _has_plain_attributes(kind):
            members = object.__getattribute__(value, "__dict__").items()
        return list(itertools.islice(members, _MAX_ITEMS_SEARCHED))
    return []


def _has_plain_attributes(kind: type) -> bool:
    """A proxy's `__dict__` is a property, which would run the program's code."""
    if issubclass(kind, type | types.ModuleType | types.FunctionType):
        return False
    descriptors = (vars(base)["__dict__"] for base in kind.__mro__ if "__dict__" in vars(base))
    return isinstance(
        next(descriptors, None), types.GetSetDescriptorType | types.MemberDescriptorType
    )
