"""FoundTensors collects what one scan for roles finds, and states it to the probe at once.

It sees through lists, dictionaries and tensor subclasses. The RoleScanner makes one for each scan,
and uses it on one thread, with `__torch_function__` disabled.
"""

from typing import Any

from torch import Tensor
from torch.nn import Parameter

from rankmem import frameworks
from rankmem._probe import Probe, Role

_MAX_NESTING = 4


class FoundTensors:
    """It keeps the tensors alive until they are stated."""

    def __init__(self) -> None:
        self._packed: dict[Role, list[int]] = {role: [] for role in Role}
        self._alive: list[Tensor] = []

    def add(self, role: Role, value: object, name: int, depth: int = 0) -> None:
        kind = type(value)
        if kind is Parameter or kind is Tensor:
            self._add_plain(role, value, name)
        elif depth == _MAX_NESTING:
            return
        elif isinstance(value, Tensor):
            self._add_subclass(role, value, name, depth)
        elif isinstance(value, list | tuple | dict):
            for item in list(value.values() if isinstance(value, dict) else value):
                self.add(role, item, name, depth + 1)

    def add_master(self, weights: Tensor, name: int) -> None:
        self.add(Role.OPTIMIZER_STATE, weights, name)
        if weights.is_leaf:
            self.add(Role.GRADIENT, weights.grad, name)

    def _add_plain(self, role: Role, tensor: Any, name: int) -> None:
        self._alive.append(tensor)
        self._packed[role] += (tensor._cdata, name)

    def _add_subclass(self, role: Role, tensor: Tensor, name: int, depth: int) -> None:
        inner = frameworks.inner_tensors(tensor)
        if inner is None:
            self._add_plain(role, tensor, name)
            return
        for part in inner:
            self.add(role, part, name, depth + 1)
        if role is Role.PARAMETER and tensor.is_leaf:
            self.add(Role.GRADIENT, tensor.grad, name, depth + 1)

    def send_to(self, probe: Probe, just_registered: bool = False) -> None:
        for role, packed in self._packed.items():
            if packed:
                probe.set_roles(role, packed, just_registered)
