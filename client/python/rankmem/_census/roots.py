"""This module lists the variables from which a census follows references.

A tensor is often reachable in several ways, of which users know those that begin in their own code.
So the roots come in tiers, and a later tier is given only what the earlier ones do not reach.
"""

import os
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import NamedTuple

import torch

from rankmem._probe import RunningFrame
from rankmem._relay import library_paths

_UNTELLING = tuple(
    os.path.dirname(folder) + os.sep for folder in (torch.__file__, os.path.dirname(__file__))
)


class Root(NamedTuple):
    name: str
    place: str  # such as "a local variable of train", or empty for a global of the program
    value: object


def find_roots(frames: list[RunningFrame], with_modules: bool) -> list[list[Root]]:
    """`with_modules` adds the globals of the user's modules in which no function is running."""
    libraries = tuple(path + os.sep for path in library_paths())
    namespaces = {id(names): names for names in [_names_of(sys.modules.get("__main__"))]}
    own: list[Root] = []
    others: list[Root] = []
    for code, names, variables in frames:
        if is_in_torch(code):
            continue
        is_own = not code.co_filename.startswith((*libraries, "<frozen"))
        place = f"a local variable of {code.co_qualname}"
        (own if is_own else others).extend(Root(name, place, value) for name, value in variables)
        if is_own:
            namespaces[id(names)] = names
    for module in list(sys.modules.values()) if with_modules else []:
        names = _names_of(module)
        file = names.get("__file__")
        if type(file) is str and not file.startswith(libraries):
            namespaces[id(names)] = names

    # A notebook has `Out[3]` under the names `_3` and `_` too.
    global_variables = [root for names in namespaces.values() for root in _globals_in(names)]
    public = [root for root in global_variables if not root.name.startswith("_")]
    private = [root for root in global_variables if root.name.startswith("_")]
    errors = [
        Root("", "the exception that is being handled", sys.exception()),
        Root("sys.last_value", "", getattr(sys, "last_value", None)),
    ]
    return [public + own, private + errors + others]


def is_in_torch(code: CodeType) -> bool:
    """The variables of torch's functions, and of rankmem's, only pass on those of the program."""
    return code.co_filename.startswith(_UNTELLING)


def _names_of(module: object) -> dict[str, object]:
    """Asking a lazy module for an attribute would import it."""
    if not issubclass(type(module), ModuleType):
        return {}
    names: dict[str, object] = vars(ModuleType)["__dict__"].__get__(module)
    return names


def _globals_in(names: dict[str, object]) -> Iterator[Root]:
    module = names.get("__name__")
    is_program = module in ("__main__", "__mp_main__") or type(module) is not str
    for name, value in list(names.items()):
        if type(name) is str and not (name.startswith("__") and name.endswith("__")):
            yield Root(name, "" if is_program else f"a global variable of {module}", value)
