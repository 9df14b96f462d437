"""RoleScanner tells the probe the role of each tensor, such as parameter or optimizer state.

A scan walks all modules and optimizers in the Registry. The Client's session owns the scanner. It
scans when a new model first runs, and on the thread that ends a step if a role may have changed.

Many models make a module in every step, such as a loss or a slice of a ModuleList, or assign a
buffer. So if modules of a class have also registered something in the step before, only their own
tensors are looked at, and their paths wait for the next scan.
"""

import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from rankmem import frameworks
from rankmem._probe import Probe, Role, ScanExtent
from rankmem._registry import IdentitySet, Registry

_MAX_NESTING = 4
# A tensor can get a role with no allocation and no hook, as by `optimizer.state[p] = old`.
_STEPS_BETWEEN_SCANS = 64
# A larger model is scanned less often, so that this costs a step no more however large it is.
_MAX_MODULES_SCANNED_PER_STEP = 16


class _FoundTensors:
    """The tensors that one scan has found, by role. It keeps them alive until they are stated."""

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


class _NamedModule:
    """A module, and the probe's numbers for the names of its tensors."""

    def __init__(
        self, module: Module, path: str, on_death: Callable[[Any], None] | None = None
    ) -> None:
        self.module = weakref.ref(module, on_death)
        self.path = path
        self.names: dict[str, int] = {}


class RoleScanner:
    def __init__(self, probe: Probe, registry: Registry) -> None:
        self._probe = probe
        self._registry = registry
        self._owners: dict[int, _NamedModule] = {}  # by the module's id
        self._named_modules: list[tuple[int, int, str]] = []  # as the probe has them
        self._dead_owners: list[object] = []
        self._paths_are_stale = True
        self._steps_to_skip = 0
        self._in_first_step = True
        self._registering_classes: set[int] = set()  # by id, in this step
        self._recurring_classes: set[int] = set()  # the same, in the step before
        self._with_new_tensors: IdentitySet[Module] = IdentitySet()

    @property
    def paths(self) -> dict[int, str]:
        """The paths of the modules that have one, by id, as of the last scan."""
        return {module: path for module, _, path in self._named_modules}

    def note_registration(
        self, module: Module, changes_paths: bool, has_tensor: bool
    ) -> ScanExtent:
        """Returns what should be scanned when a model next runs."""
        self._paths_are_stale |= changes_paths
        self._registering_classes.add(id(type(module)))
        if id(type(module)) not in self._recurring_classes:
            self.request_scan()
            return ScanExtent.EVERYTHING if changes_paths else ScanExtent.NOTHING
        if self._dead_owners:
            self._forget_dead_modules()
        if not has_tensor:
            return ScanExtent.NOTHING
        self._with_new_tensors.add(module)
        return ScanExtent.NEW_TENSORS

    def request_scan(self) -> None:
        self._steps_to_skip = 0

    def end_step(self) -> None:
        """Scans if a role may have changed."""
        self._recurring_classes = set() if self._in_first_step else self._registering_classes
        self._registering_classes = set()
        self._in_first_step = False
        self.scan_new_tensors()
        self._steps_to_skip -= 1
        if self._steps_to_skip < 0 or self._probe.foreign_memory_was_released():
            self.scan()
        elif self._probe.needs_scan():
            self._scan_gradients()
            if self._probe.needs_scan():
                self.scan()

    def scan(self) -> None:
        """States every tensor's role.

        Memory that torch did not allocate, such as NumPy's, is counted only while it has one.
        """
        self.request_scan()  # if this one is interrupted, the step's end has another
        self.scan_new_tensors()
        if self._registry.modules.has_dead_members or self._paths_are_stale:
            self._name_modules()
        with torch._C.DisableTorchFunction():
            found = _FoundTensors()
            names: dict[int, int] = {}
            for owner in self._owners.values():
                self._add_module(found, owner, names)
            for optimizer in self._registry.optimizers:
                _add_optimizer(found, optimizer, names)
            found.send_to(self._probe)
        self._probe.end_scan()
        self._steps_to_skip = max(
            _STEPS_BETWEEN_SCANS, len(self._owners) // _MAX_MODULES_SCANNED_PER_STEP
        )

    def scan_new_tensors(self) -> None:
        """States the roles in the modules that register a tensor in step after step."""
        if not self._with_new_tensors:
            return
        modules, self._with_new_tensors = self._with_new_tensors, IdentitySet()
        with torch._C.DisableTorchFunction():
            found = _FoundTensors()
            for module in modules:
                owner = self._owners.get(id(module))
                if owner is None or owner.module() is not module:
                    owner = _NamedModule(module, type(module).__name__)
                self._add_module(found, owner, {})
            found.send_to(self._probe, just_registered=True)

    def scan_optimizer(self, optimizer: Optimizer) -> None:
        with torch._C.DisableTorchFunction():
            found = _FoundTensors()
            _add_optimizer(found, optimizer, {})
            found.send_to(self._probe)

    def adopt_what_exists(self) -> bool:
        """Finds what was made before the recording began. Returns whether there are tensors."""
        tensors = []
        for item in self._probe.instances_among(gc.get_objects(), (Tensor, Module, Optimizer)):
            kind = type(item)
            if issubclass(kind, Tensor):
                tensors.append(item)
            elif issubclass(kind, Module):
                self._registry.modules.add(item)
            elif issubclass(kind, Optimizer):
                self._registry.optimizers.add(item)
        with torch._C.DisableTorchFunction():
            found = _FoundTensors()
            for tensor in tensors:
                found.add(Role.NONE, tensor, 0)
                if tensor.is_leaf:
                    found.add(Role.GRADIENT, tensor.grad, 0)
            found.send_to(self._probe)
        self.scan()
        return bool(tensors)

    def _scan_gradients(self) -> None:
        """Autograd does not store all gradients. FSDP, for one, assigns new ones in every step."""
        with torch._C.DisableTorchFunction():
            found = _FoundTensors()
            for owner in self._owners.values():
                module = owner.module() if owner.names else None
                if module is None:
                    continue
                for key, tensor in _items(vars(module).get("_parameters")):
                    if isinstance(tensor, Tensor) and tensor.is_leaf:
                        found.add(Role.GRADIENT, tensor.grad, owner.names.get(key, 0))
            found.send_to(self._probe)

    def _name_modules(self) -> None:
        try:
            self._paths_are_stale = False
            self._registry.modules.prune()
            named = self._registry.module_paths()
            self._dead_owners.clear()
            on_death = self._dead_owners.append  # a built-in function, as in IdentitySet
            self._owners = {id(m): _NamedModule(m, path, on_death) for m, path in named}
            # The probe knows each module's class. New paths cost it all the sites it has cached,
            # which a loss module that is made in every step must not.
            self._send_paths(
                [(id(m), id(type(m)), path) for m, path in named if path != type(m).__name__]
            )
        except BaseException:
            self._paths_are_stale = True
            raise

    def _forget_dead_modules(self) -> None:
        """A new module often has the address and the class of a dead one, but not its path."""
        self._dead_owners.clear()
        alive = {key for key, owner in self._owners.items() if owner.module() is not None}
        self._send_paths([row for row in self._named_modules if row[0] in alive])

    def _send_paths(self, rows: list[tuple[int, int, str]]) -> None:
        if rows != self._named_modules:
            self._probe.name_modules(rows)
            self._named_modules = rows

    def _add_module(self, found: _FoundTensors, owner: _NamedModule, names: dict[int, int]) -> None:
        """Adds the module's own tensors, and enters their names in `names` by their ids."""
        module = owner.module()
        attributes = vars(module) if module is not None else {}
        known, owner.names = owner.names, {}  # forgets the names of tensors that are gone
        for role, field in ((Role.PARAMETER, "_parameters"), (Role.BUFFER, "_buffers")):
            for key, tensor in _items(attributes.get(field)):
                name = known.get(key)
                if name is None:
                    name = self._probe.tensor_name(f"{owner.path}.{key}")
                owner.names[key] = name
                found.add(role, tensor, name)
                names.setdefault(id(tensor), name)


def _items(mapping: Any) -> Iterable[tuple[Any, Any]]:
    return list(mapping.items()) if mapping else ()


def _add_optimizer(found: _FoundTensors, optimizer: Optimizer, names: dict[int, int]) -> None:
    attributes = vars(optimizer)
    for group in attributes.get("param_groups", ()):
        for parameter in group["params"]:
            if id(parameter) not in names:
                found.add(Role.PARAMETER, parameter, 0)
    for parameter, state in _items(attributes.get("state")):
        found.add(Role.OPTIMIZER_STATE, state, names.get(id(parameter), 0))
