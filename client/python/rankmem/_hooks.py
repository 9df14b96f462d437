"""This module installs the Python hooks in torch that tell the Client what the program does.

They report new modules, optimizers, process groups and meshes, calls of `torch.load` and
`sys.exit`, optimizer steps and CUDA graphs, each on the thread that causes it. They stay until the
process ends. None is a forward hook, and none changes what torch.compile compiles.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol

import torch
from torch import Tensor
from torch.cuda import CUDAGraph
from torch.nn import Module
from torch.nn.modules import module as module_hooks
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from rankmem import frameworks
from rankmem._errors import OwnErrors
from rankmem._probe import Probe
from rankmem._warnings import warn

P = ParamSpec("P")
Undo = Callable[[], None]

_latest_step_hook: object = None
engine_step_codes: dict[int, type] = {}  # the engines that have hooks, by the id of a step's code


class Listener(Protocol):
    def on_module(
        self, module: Module, has_child: bool = False, has_tensor: bool = True
    ) -> None: ...
    def before_torch_load(self) -> None: ...
    def before_exit(self) -> None: ...
    def on_optimizer(self, optimizer: Optimizer) -> None: ...
    def on_optimizer_step(self, optimizer: Optimizer) -> None: ...
    def on_engine_step(self, engine: Module) -> None: ...
    def after_graph_begins(self, graph: CUDAGraph) -> None: ...
    def before_graph_ends(self) -> None: ...
    def on_graph_replay(self, graph: CUDAGraph) -> None: ...
    def on_process_group(self, rank: int, world_size: int) -> None: ...
    def on_mesh(self, mesh: Any) -> None: ...


def entry_point(function: Callable[P, None]) -> Callable[P, None]:
    """Wraps a function of rankmem that the program or torch calls.

    rankmem's own errors become a warning, and torch.compile does not trace the function.
    """

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        with OwnErrors(Exception) as caught:
            function(*args, **kwargs)
        if caught.error is not None:
            warn(
                "training goes on, but some memory figures may be missing after an error in "
                f"rankmem's {function.__name__}(): {caught.error!r}"
            )

    # This is what `torch.compiler.disable` comes to, without the second that its import takes.
    guarded._torchdynamo_disable = True  # type: ignore[attr-defined]
    _never_compile(guarded)
    return guarded


def _never_compile(function: Any) -> None:
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def install(listener: Listener) -> None:
    """Installs the hooks for good. A call that was interrupted can be repeated."""
    global _latest_step_hook
    on_module = entry_point(listener.on_module)
    on_optimizer_step = entry_point(listener.on_optimizer_step)

    def on_registration(module: Module, _name: str, value: object) -> None:
        # A module that a compiled function makes exists only in the trace.
        if not torch.compiler.is_dynamo_compiling():
            on_module(module, isinstance(value, Module), isinstance(value, Tensor))

    def after_step(optimizer: Optimizer, _args: object, _kwargs: object) -> None:
        # A repeated `install` leaves two of each hook, and this one must not run twice for one
        # step.
        if _latest_step_hook is after_step:
            on_optimizer_step(optimizer)

    def on_default_group(group: Any) -> None:
        if group is not None:
            listener.on_process_group(group.rank(), group.size())

    _never_compile(on_registration)
    _never_compile(after_step)
    module_hooks.register_module_module_registration_hook(on_registration)
    module_hooks.register_module_parameter_registration_hook(on_registration)
    module_hooks.register_module_buffer_registration_hook(on_registration)
    _latest_step_hook = after_step
    register_optimizer_step_post_hook(after_step)
    call_after(Module, "__setstate__", on_module)  # copies and unpickled modules
    if hasattr(torch.serialization, "_load"):
        call_before(torch.serialization, "_load", entry_point(listener.before_torch_load))
    if torch.version.cuda:  # `mp.spawn` and Hydra catch a rank's error, and then call this
        call_before(sys, "exit", entry_point(listener.before_exit))
    _hook_engines(listener)
    for maker in ("__init__", "_patch_step_function"):  # the latter for copies and loaded state
        call_after(Optimizer, maker, entry_point(listener.on_optimizer))
    call_after(CUDAGraph, "capture_begin", entry_point(listener.after_graph_begins))
    for end in {"capture_end", "capture_end_pre"}.intersection(vars(CUDAGraph)):
        call_before(CUDAGraph, end, entry_point(listener.before_graph_ends))
    call_after(CUDAGraph, "replay", entry_point(listener.on_graph_replay))
    if torch.distributed.is_available():
        c10d = torch.distributed.distributed_c10d
        call_after(c10d, "_update_default_pg", entry_point(on_default_group))
        mesh = torch.distributed.device_mesh.DeviceMesh
        if hasattr(mesh, "_setup_world_group_and_device"):  # which a mesh's slices do not call
            call_after(mesh, "_setup_world_group_and_device", entry_point(listener.on_mesh))


def count_storages(probe: Probe) -> None:
    """Hooks the functions that make a storage without the allocator that the probe observes."""
    storage = torch.UntypedStorage
    receivers = ("_new_shared_fd_cpu", "_new_shared_filename_cpu")
    movers = ("_share_fd_cpu_", "_share_filename_cpu_")
    # An older torch keeps a shared storage's Python object for long after the memory is freed.
    for name in ("__new__", *receivers, *movers) if torch.__version__ >= "2.10" else ("__new__",):
        if original := getattr(storage, name, None):
            setattr(storage, name, probe.counting_storages(original, storage, name in movers))


def _hook_engines(listener: Listener) -> None:
    """Hooks each framework's engine, whether its class is defined already or will be later."""

    @entry_point
    def on_class(kind: type[Module]) -> None:
        step = frameworks.ENGINES.get(f"{kind.__module__}.{kind.__name__}", "")
        code = getattr(vars(kind).get(step), "__code__", None)
        if code is not None and kind not in engine_step_codes.values():
            engine_step_codes[id(code)] = kind
            call_after(kind, step, entry_point(listener.on_engine_step))
            call_after(kind, "__init__", entry_point(lambda e: listener.on_module(e, True)))

    original = vars(Module).get("__init_subclass__")

    def init_subclass(kind: type[Module], /, **options: Any) -> None:
        # A base that follows Module, such as Generic, has to see the new class too.
        inherited = super(Module, kind).__init_subclass__
        (original.__get__(None, kind) if original else inherited)(**options)
        on_class(kind)

    Module.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment]
    for kind in Module.__subclasses__():
        on_class(kind)


def call_before_for_a_while(owner: type, name: str, hook: Callable[..., None]) -> Undo:
    """Has `hook` called with the positional arguments of a method, until the result is called."""
    attribute, original = vars(owner)[name], getattr(owner, name)

    @entry_point
    def watch_call(*args: Any) -> None:
        hook(*args)

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            watch_call(*args)
        return original(*args, **kwargs)

    def undo() -> None:
        if vars(owner)[name] is hooked:  # Otherwise the program has put its own hook around it.
            setattr(owner, name, attribute)

    _never_compile(hooked)
    setattr(owner, name, hooked)
    return undo


def call_before(owner: object, name: str, hook: Callable[[], None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            hook()
        return original(*args, **kwargs)

    _never_compile(hooked)
    setattr(owner, name, hooked)


def call_after(owner: object, name: str, hook: Callable[[Any], None]) -> None:
    """Has `hook` called with the first argument of `owner.name`, after each call of that."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(first: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(first, *args, **kwargs)
        if not torch.compiler.is_dynamo_compiling():
            hook(first)
        return result

    _never_compile(hooked)
    setattr(owner, name, hooked)
