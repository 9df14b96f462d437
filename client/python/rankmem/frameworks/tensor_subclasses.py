"""A wrapper subclass, such as DTensor, has no memory of its own but names the tensors inside it."""

from torch import Tensor

from rankmem.frameworks._framework import Framework


def _inner_tensors(tensor: Tensor) -> list[object] | None:
    if flatten := getattr(tensor, "__tensor_flatten__", None):
        return [getattr(tensor, name) for name in flatten()[0]]
    if type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__:
        return None
    # A subclass that is never compiled need not name them.
    names = [*vars(tensor), *getattr(tensor, "__slots__", ())]
    values = (getattr(tensor, name, None) for name in names)
    return [value for value in values if isinstance(value, Tensor)] or None


FRAMEWORK = Framework(inner_tensors=_inner_tensors)
