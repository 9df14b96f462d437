"""This package has what rankmem knows of the internals of frameworks, such as DDP and FSDP.

Any thread may use it. It is not public API.

To support another framework, add a file that defines `FRAMEWORK` (see _framework.py), and add its
name to `_FILES`. Such a file must not import a package that the job may not have loaded.

A framework that only uses torch's modules and optimizers needs no file. For example, _steps.py
finds the steps of ZeroRedundancyOptimizer by its general rule for optimizers that call others.
"""

import importlib
from collections.abc import Iterable, Sequence

from torch import Tensor
from torch.nn import Module

from rankmem._errors import OwnErrors
from rankmem.frameworks._framework import Framework, Held, Stages, Unsharded

_FILES = (
    "activation_checkpointing",
    "data_parallel",
    "ddp",
    "deepspeed",
    "fsdp",
    "megatron",
    "pipelining",
    "tensor_subclasses",
    "torch_compile",
)

_ALL: list[Framework] = [importlib.import_module(f"{__name__}.{file}").FRAMEWORK for file in _FILES]
_WRAPPER_CLASSES = {
    name: {wrapper for each in _ALL for wrapper in each.wrapped_children.get(name, ())}
    for framework in _ALL
    for name in framework.wrapped_children
}
_HOLDERS = {name: find for framework in _ALL for name, find in framework.held_tensors.items()}
_UNSHARDERS = [each.unsharded_parameters for each in _ALL if each.unsharded_parameters]
_UNWRAPPERS = [framework.inner_tensors for framework in _ALL if framework.inner_tensors]

ENGINES = {name: step for framework in _ALL for name, step in framework.engines.items()}


def _names_of(kind: type) -> list[str]:
    return [f"{base.__module__}.{base.__name__}" for base in kind.__mro__]


def is_wrapped_child(parent: Module, name: str) -> bool:
    """Returns whether `parent` is only a framework's wrapper around its child `name`."""
    wrappers = _WRAPPER_CLASSES.get(name)
    return wrappers is not None and not wrappers.isdisjoint(_names_of(type(parent)))


def holds_tensors(kind: type[Module]) -> bool:
    return not _HOLDERS.keys().isdisjoint(_names_of(kind))


def held_tensors(module: Module) -> list[Held]:
    """Returns the tensors that frameworks keep for a module of a class that `holds_tensors`."""
    held: list[Held] = []
    for name in _names_of(type(module)):
        if name in _HOLDERS:
            with OwnErrors(Exception):
                held.extend(_HOLDERS[name](module))
    return held


def unsharded_parameters(module: Module) -> list[Unsharded]:
    return [parameter for find in _UNSHARDERS for parameter in find(module)]


def stages(modules: Sequence[Module], may_search: bool) -> Stages | None:
    for framework in _ALL:
        with OwnErrors(Exception):
            if framework.stages and (found := framework.stages(modules, may_search)):
                return found
    return None


def inner_tensors(tensor: Tensor) -> Iterable[object] | None:
    """Returns the tensors that hold a subclass's memory, or None if it holds that itself."""
    for unwrap in _UNWRAPPERS:
        if (inner := unwrap(tensor)) is not None:
            return inner
    return None


def generated_code() -> list[str]:
    """Returns the folders into which frameworks write Python code."""
    return [folder for framework in _ALL for folder in framework.generated_code()]
