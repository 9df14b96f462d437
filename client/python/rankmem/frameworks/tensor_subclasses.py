"""A wrapper subclass, such as DTensor, has no memory of its own but names the tensors inside it."""

from torch import Tensor

from rankmem.frameworks._framework import Framework


def _inner_tensors(tensor: Tensor) -> list[object] | None:
    flatten = getattr(tensor, "__tensor_flatten__", None)
    return None if flatten is None else [getattr(tensor, name) for name in flatten()[0]]


FRAMEWORK = Framework(inner_tensors=_inner_tensors)
