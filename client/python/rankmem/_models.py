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
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from torch import Tensor
from torch.nn import Module

from rankmem._errors import OwnErrors
from rankmem._registry import Registry, Tree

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
    priority: tuple[bool, bool]  # an optimizer has its parameters; they need gradients


class ModelNamer:
    def __init__(self, registry: Registry, local_variables: Callable[[], list[Variable]]) -> None:
        self._registry = registry
        self._local_variables = local_variables
        self._names: dict[int, tuple[weakref.ref[Module], str]] = {}  # by the root's id

    def paths(self, optimized: set[int]) -> list[ModulePath]:
        """Returns every module with its path. The root of a model is named after its class.

        `optimized` has the ids of the optimizers' parameters.
        """
        models = [_describe(tree, optimized) for tree in self._registry.trees()]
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


def _describe(tree: Tree, optimized: set[int]) -> _Model:
    parameters = {
        f"{path or type(module).__name__}.{key}": tensor
        for module, path in tree
        for key, tensor in list(vars(module).get("_parameters", {}).items())
        if isinstance(tensor, Tensor)
    }
    is_optimized = any(id(tensor) in optimized for tensor in parameters.values())
    needs_gradients = is_optimized or any(tensor.requires_grad for tensor in parameters.values())
    return _Model(tree, parameters, (is_optimized, needs_gradients))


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


def _names_of_modules(local_variables: list[Variable]) -> dict[int, str]:
    """Returns the program's names for modules by their ids. Outer callers outrank inner ones."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    scopes = {id(frame.f_globals): frame.f_globals for frame in reversed(frames)}
    variables = [item for scope in scopes.values() for item in list(scope.items())]
    variables += local_variables
    members = (member for variable in variables for member in _members(*variable))
    names: dict[int, str] = {}
    for name, value in itertools.chain(variables, members):
        if issubclass(type(value), Module) and name not in ("self", "_"):
            names.setdefault(id(value), name)
    return names


def _members(name: str, value: object) -> Iterator[Variable]:
    """Yields the items of a container, or the attributes of an object such as a trainer."""
    kind = type(value)
    members: Iterable[Variable] = ()
    with OwnErrors(AttributeError, TypeError, RuntimeError):
        if kind is list or kind is tuple:
            members = ((f"{name}[{index}]", item) for index, item in enumerate(value))  # type: ignore[arg-type,var-annotated]
        elif kind is dict:
            members = dict.items(value)  # type: ignore[arg-type]
        elif not issubclass(kind, type | types.ModuleType | types.FunctionType):
            members = object.__getattribute__(value, "__dict__").items()
        members = list(itertools.islice(members, _MAX_ITEMS_SEARCHED))
        yield from ((key, item) for key, item in members if type(key) is str)
