"""The process's one client: when it records, and when it becomes a rank.

A signal handler's exception can interrupt any of this at any point; see _errors.py. So the next
call must be able to go on from whatever an interrupted one has left.
"""

import atexit
import dataclasses
import functools
import gc
import os
from ctypes import c_bool

import torch
from torch.nn import Module
from torch.optim import Optimizer

from rankmem import _hooks, _process
from rankmem._build import BuildError
from rankmem._errors import OwnErrors
from rankmem._gauges import Gauges
from rankmem._hooks import entry_point
from rankmem._notices import warn
from rankmem._probe import Probe
from rankmem._registry import Registry
from rankmem._relay import Options, chosen_schedule, relay_command
from rankmem._roles import RoleScanner
from rankmem._steps import StepFinder, in_backward

# A program that builds modules as it runs must not be scanned after each of them.
_MAX_EARLY_SCANS_PER_STEP = 8


@dataclasses.dataclass
class _Recording:
    probe: Probe
    roles: RoleScanner
    steps: StepFinder
    gauges: Gauges
    late: bool = False
    connected: c_bool = dataclasses.field(default_factory=c_bool)
    group: tuple[int, int] | None = None  # the process group that the relay was told of
    helper: bool = False
    manual_steps: bool = False
    early_scans: int = 0
    captures: set[int] = dataclasses.field(default_factory=set)


class Client:
    """Recording begins as early as possible. The relay starts once the process shows that it is a
    rank: by a process group, an optimizer, a model that runs or a call of `start` or `step`.
    """

    def __init__(self) -> None:
        self._probe: Probe | None = None
        self._registry = Registry()
        self._recording: _Recording | None = None
        self._options: Options | None = None  # None while no stream is wanted
        self._started_by_hand = False
        self._on_model_run = entry_point(self._scan_early)
        self._on_backward_end = entry_point(self._end_backward)

    @entry_point
    def watch(self) -> None:
        """What `rankmem run` does as soon as torch is imported."""
        self._options = Options()
        self._begin(late=False)

    @entry_point
    def start(self, options: Options) -> None:
        recording = self._recording or self._begin(late=True)
        if recording is None or (recording.connected and options in (Options(), self._options)):
            return
        self._options = options
        self._started_by_hand = True
        if options.place or _process.process_group() or not _process.was_started_by_python():
            self._connect(recording)

    @entry_point
    def step(self) -> None:
        if recording := self._become_rank():
            # The first call usually follows an optimizer, which has ended this step already.
            ended = not recording.manual_steps and recording.steps.no_backward_since_end()
            recording.manual_steps = True
            if not ended:
                self._end_step()

    @entry_point
    def stop(self) -> None:
        try:
            if self._recording and self._recording.connected:
                self._recording.roles.scan()
        finally:
            self._recording = self._options = None
            if probe := self._probe:
                probe.end()
                gc.callbacks[:] = [c for c in gc.callbacks if c is not probe.note_collection]

    def begin_capture(self, number: int) -> None:
        """The caller chooses `number`, and must call `drop_capture` whatever happens."""
        recording = self._recording or self._begin(late=True)
        if recording is None:
            raise RuntimeError("rankmem cannot record here; the line on standard error says why")
        recording.captures.add(number)
        recording.early_scans = 0
        recording.roles.scan()  # names the modules
        recording.probe.begin_capture(number)

    def end_capture(self, number: int) -> tuple[bytes, dict[int, str]]:
        """Returns the records, and the modules' paths by their ids."""
        recording = self._recording
        if recording is None or number not in recording.captures:
            raise RuntimeError("recording was stopped inside a `with rankmem.record()` block")
        records = recording.probe.end_capture(number)
        self.drop_capture(number)
        return records, recording.roles.paths

    def drop_capture(self, number: int) -> None:
        """Undoes as much of `begin_capture` as has been done, and is not undone yet."""
        if recording := self._recording:
            recording.probe.end_capture(number)
            recording.captures.discard(number)
        if self._options is None and not (recording and recording.captures):
            self.stop()

    def on_module(self, module: Module, child: Module | None = None) -> None:
        is_new = self._registry.modules.add(module)
        if self._recording:
            self._recording.roles.note_registration()
        if self._recording and (is_new or child is not None):
            self._recording.roles.note_new_module()
            self._want_scan(self._recording)

    def before_torch_load(self) -> None:
        # Only a trace from here on shows that a checkpoint has served; see `idle_memory`.
        if self._recording:
            self._recording.probe.trace_set_up()

    def on_optimizer(self, optimizer: Optimizer) -> None:
        self._registry.optimizers.add(optimizer)
        if recording := self._recording:
            recording.roles.note_registration()
            self._want_scan(recording)
            if recording.early_scans < _MAX_EARLY_SCANS_PER_STEP:
                self._scan_early()

    def on_optimizer_step(self, optimizer: Optimizer) -> None:
        self._registry.optimizers.add(optimizer)
        recording = self._become_rank()
        if recording is None:
            return
        if recording.manual_steps or in_backward():
            # Its gradients may be gone by the end of the step.
            recording.roles.scan_optimizer(optimizer)
        if recording.manual_steps:
            return
        if in_backward():
            recording.steps.after_optimizer_in_backward(self._on_backward_end)
        else:
            recording.steps.after_optimizer(optimizer)

    def on_process_group(self, rank: int, world_size: int) -> None:
        recording = self._become_rank()
        if recording is None or recording.group or (self._options and self._options.place):
            return
        # A process that ran a model before it joined a group was taken for a job of its own.
        if recording.helper or (world_size > 1 and _process.launcher_rank() != str(rank)):
            self._connect(recording)

    def _load(self) -> Probe | None:
        if self._probe is not None:
            return self._probe
        with OwnErrors(BuildError, OSError) as caught:
            probe = Probe()
        if caught.error is not None:
            warn(f"not recording: {caught.error}")
            return None
        _hooks.install(self)
        atexit.register(self.stop)
        # A forked child has no recording. Python ignores the exceptions of these callbacks, so
        # they are built-in functions, in which no signal's handler runs.
        for name, value in (("_recording", None), ("_started_by_hand", False)):
            os.register_at_fork(after_in_child=functools.partial(setattr, self, name, value))
        self._probe = probe
        return probe

    def _begin(self, late: bool) -> _Recording | None:
        """If no recording comes of it, only a call of `start` or `record` tries again."""
        with OwnErrors(Exception) as caught:
            if probe := self._load():
                self._recording = self._new_recording(probe, late)
        if caught.error is not None:
            warn(f"not recording: {caught.error!r}")
        if self._recording is None:
            self.stop()
        return self._recording

    def _new_recording(self, probe: Probe, late: bool) -> _Recording | None:
        probe.end()  # what an interrupted call has begun
        if not probe.begin(self._on_model_run):
            return None
        roles = RoleScanner(probe, self._registry)
        recording = _Recording(probe, roles, StepFinder(probe, self._end_step), Gauges(probe))
        if probe.note_collection not in gc.callbacks:
            gc.callbacks.append(probe.note_collection)
        if torch.version.cuda:
            torch.cuda._lazy_call(probe.attach_cuda)  # type: ignore[no-untyped-call]
        with OwnErrors(Exception) as caught:
            recording.late = late and roles.adopt_what_exists()
        if caught.error is not None:
            warn(f"memory that is older than the recording may be missing: {caught.error!r}")
        probe.want_scan()
        return recording

    def _become_rank(self) -> _Recording | None:
        if self._options is None:
            return None
        recording = self._recording or self._begin(late=True)  # a forked trainer has none
        if recording and not recording.connected:
            self._connect(recording)
        return self._recording

    def _connect(self, recording: _Recording) -> None:
        options = self._options or Options()
        recording.group = _process.process_group()
        # What a rank starts inherits its variables, and must not pass for a restart of the job.
        has_own_name = recording.group or options.place or options.run
        recording.helper = _process.descends_from_a_rank() and not has_own_name
        command = relay_command(
            options, recording.group, late=recording.late, helper=recording.helper
        )
        _process.mark_as_rank(self.stop, recording.helper)
        recording.probe.connect(command, chosen_schedule(options), recording.connected)
        if not recording.connected:
            self.stop()
        elif recording.late:
            warn("tensors are older than start(): they have no sites, and some may be missing")

    def _want_scan(self, recording: _Recording) -> None:
        if recording.early_scans < _MAX_EARLY_SCANS_PER_STEP:
            recording.probe.want_scan()

    def _scan_early(self) -> None:
        """Gives roles before the step ends, which it may never do."""
        if (recording := self._recording) is None or _process.is_loader_worker():
            return
        recording.early_scans += 1
        recording.roles.scan()
        if recording.connected:
            return
        if self._started_by_hand or not _process.was_started_by_python():
            self._become_rank()

    def _end_backward(self) -> None:
        if self._recording:
            self._recording.steps.after_backward()

    def _end_step(self) -> None:
        if (recording := self._recording) is None:
            return
        try:
            recording.roles.scan_if_needed()
            recording.gauges.read()
        finally:
            recording.early_scans = 0
            recording.probe.end_step()


client = Client()
