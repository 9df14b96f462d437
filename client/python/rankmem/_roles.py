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
from torch.nn import Module
from torch.optim import Optimizer

from rankmem import frameworks
from rankmem._found_tensors import FoundTensors
from rankmem._master_weights import find_originals
from rankmem._models import ModelNamer
from rankmem._probe import NamedModule, Probe, Role, ScanExtent
from rankmem._registry import IdentitySet, Registry, parameters_of
from rankmem.frameworks._framework import Original

# A tensor can get a role with no allocation and no hook, as by `optimizer.state[p] = old`.
_STEPS_BETWEEN_SCANS = 64
# A larger model is scanned less often, so that this costs a step no more however large it is.
_MAX_MODULES_SCANNED_PER_STEP = 16


class _Owner:
    """A module, and the probe's numbers for the names of its tensors."""

    def __init__(
        self, module: Module, path: str, on_death: Callable[[Any], None] | None = None
    ) -> None:
        self.module = weakref.ref(module, on_death)
        self.path = path
        self.names: dict[str, int] = {}


_OwnTensor = tuple[Role, Tensor, _Owner, str]  # ends with its key in that module


class RoleScanner:
    def __init__(self, probe: Probe, registry: Registry) -> None:
        self._probe = probe
        self._registry = registry
        self._owners: dict[int, _Owner] = {}  # by the module's id
        self._holders: list[_Owner] = []  # the wrappers of frameworks that hold tensors
        self._namer = ModelNamer(registry, probe.local_variables)
        self._optimized: set[int] = set()  # the ids of the optimizers' parameters
        self._named_modules: list[NamedModule] = []  # as the probe has them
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
        return {module: path for module, _, path, _ in self._named_modules}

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
        optimized = set(map(id, self._registry.optimized_tensors()))
        self._paths_are_stale |= optimized != self._optimized  # which model is the main one
        self._optimized = optimized
        with torch._C.DisableTorchFunction():
            if self._registry.modules.has_dead_members or self._paths_are_stale:
                self._name_modules()
            found = FoundTensors()
            self._add_everything(found)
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
            found = FoundTensors()
            for module in modules:
                owner = self._owners.get(id(module))
                if owner is None or owner.module() is not module:
                    owner = _Owner(module, type(module).__name__)
                for role, tensor, _, key in self._name_tensors(owner):
                    found.add(role, tensor, owner.names[key])
            found.send_to(self._probe, just_registered=True)

    def scan_optimizer(self, optimizer: Optimizer) -> None:
        with torch._C.DisableTorchFunction():
            found = FoundTensors()
            for parameter in parameters_of(optimizer):
                if parameter.is_leaf:
                    found.add(Role.GRADIENT, parameter.grad, 0)
            found.add(Role.OPTIMIZER_STATE, vars(optimizer).get("state"), 0)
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
            found = FoundTensors()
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
            found = FoundTensors()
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
            named = self._namer.paths(self._optimized)
            self._dead_owners.clear()
            on_death = self._dead_owners.append  # a built-in function, as in IdentitySet
            self._owners = {id(m): _Owner(m, path, on_death) for m, path, _ in named}
            kinds = {type(module) for module, _, _ in named}
            holders = {kind for kind in kinds if frameworks.holds_tensors(kind)}
            self._holders = [self._owners[id(m)] for m, _, _ in named if type(m) in holders]
            # The probe knows each module's class. New paths cost it all the sites it has cached,
            # which a loss module that is made in every step must not.
            self._send_paths(
                [
                    (id(module), id(type(module)), path, is_main_model)
                    for module, path, is_main_model in named
                    if is_main_model or path != type(module).__name__
                ]
            )
        except BaseException:
            self._paths_are_stale = True
            raise

    def _forget_dead_modules(self) -> None:
        """A new module often has the address and the class of a dead one, but not its path."""
        self._dead_owners.clear()
        alive = {key for key, owner in self._owners.items() if owner.module() is not None}
        self._send_paths([row for row in self._named_modules if row[0] in alive])

    def _send_paths(self, rows: list[NamedModule]) -> None:
        if rows != self._named_modules:
            self._probe.name_modules(rows)
            self._named_modules = rows

    def _name_tensors(self, owner: _Owner) -> list[_OwnTensor]:
        """Returns the module's own tensors, and makes sure that each has a name in `owner`."""
        module = owner.module()
        attributes = vars(module) if module is not None else {}
        known, owner.names = owner.names, {}  # forgets the names of tensors that are gone
        tensors = []
        for role, field in ((Role.PARAMETER, "_parameters"), (Role.BUFFER, "_buffers")):
            for key, tensor in _items(attributes.get(field)):
                name = known.get(key)
                if name is None:
                    name = self._probe.tensor_name(f"{owner.path}.{key}")
                owner.names[key] = name
                if tensor is not None:
                    tensors.append((role, tensor, owner, key))
        return tensors

    def _add_everything(self, found: FoundTensors) -> None:
        own = [each for owner in self._owners.values() for each in self._name_tensors(owner)]
        # Names are by the tensor's id. Of tied weights, the first gives the name.
        names = {id(tensor): owner.names[key] for _, tensor, owner, key in reversed(own)}
        for holder in self._holders:
            if (module := holder.module()) is not None:
                self._add_held_tensors(found, module, names)
        for role, tensor, owner, key in own:
            owner.names[key] = names[id(tensor)]
            found.add(role, tensor, names[id(tensor)])

        strays = [t for t in self._registry.optimized_tensors() if id(t) not in names]
        not_optimized = (t for _, t, _, _ in own if id(t) not in self._optimized)
        originals = find_originals(strays, not_optimized) if strays else {}
        for stray in strays:
            if id(stray._base) in names:  # a slice of a parameter, as Megatron's optimizer has
                names[id(stray)] = names[id(stray._base)]
            elif (original := originals.get(id(stray))) is None:
                found.add(Role.PARAMETER, stray, 0)
            else:
                names[id(stray)] = names[id(original)]
                found.add_master(stray, names[id(stray)])
        for optimizer in self._registry.optimizers:
            for parameter, state in _items(vars(optimizer).get("state")):
                found.add(Role.OPTIMIZER_STATE, state, names.get(id(parameter), 0))

    def _add_held_tensors(self, found: FoundTensors, module: Module, names: dict[int, int]) -> None:
        def name_of(parameter: Original | None) -> int:
            if not isinstance(parameter, tuple):
                return names.get(id(parameter), 0)
            owner = self._owners.get(id(parameter[0]))
            return self._probe.tensor_name(f"{owner.path}.{parameter[1]}") if owner else 0

        for role, tensor, owner, stands_for in frameworks.held_tensors(module):
            if isinstance(owner, list):
                name = self._probe.flat_buffer_name([(name_of(p), size) for p, size in owner])
            else:
                name = name_of(owner)
            if isinstance(tensor, Tensor):
                names[id(tensor if stands_for is None else stands_for)] = name
            if role is Role.OPTIMIZER_STATE and isinstance(tensor, Tensor):
                found.add_master(tensor, name)
            else:
                found.add(role, tensor, name)


def _items(mapping: Any) -> Iterable[tuple[Any, Any]]:
    return list(mapping.items()) if mapping else ()
