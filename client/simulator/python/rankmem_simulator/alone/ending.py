"""This module ends a lone rank, and writes its report to rank-N.json in the plan's folder.

The other modules fill `report` in as the script runs, and `rankmem plan` reads it.
Launchers, data loader workers and compilers inherit the rank's variables, and must not report in
its place. So the process that shows itself to be the rank claims the file.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_FIRST_PID = "RANKMEM_PLAN_FIRST_PID"  # the outermost Python of the rank's command

FOLDER = os.environ["RANKMEM_PLAN_FOLDER"]
RANK = int(os.environ.get("RANK") or 0)

report: dict[str, Any] = {
    "steps": 0,
    "ranks_to_plan": [],
    "stages_known": True,
    "uncertain_reads": [],
}
missed_messages: list[str] = []  # a sentence for each that the script may not survive

_claim_path = os.path.join(FOLDER, f"rank-{RANK}.claim")
_claimed_by: int | None = None
_has_reported = False
_exit: tuple[object, BaseException | None] = (None, None)  # the status, and the error in hand


def install() -> None:
    os.environ.setdefault(_FIRST_PID, str(os.getpid()))
    atexit.register(_report_at_exit)  # The first to be registered is the last to run.
    exit_python = sys.exit

    @functools.wraps(exit_python)
    def note_exit(status: Any = None, /) -> NoReturn:
        """Hydra and others catch a script's error, and then call this."""
        global _exit
        _exit = (status, sys.exc_info()[1])
        exit_python(status)

    sys.exit = note_exit


def claim() -> bool:
    """Takes this process for the rank unless another has been, and returns whether it is."""
    global _claimed_by
    if _claimed_by is None:
        try:
            os.close(os.open(_claim_path, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return False
        _claimed_by = os.getpid()
    return _claimed_by == os.getpid()


def stop(outcome: str, message: str = "") -> NoReturn:
    """Ends the process at once. The script could catch an exception, and then go on or save."""
    try:
        _write(outcome, message)
        if client := sys.modules.get("rankmem._client"):
            client.client.stop()
        if multiprocessing := sys.modules.get("multiprocessing"):
            for child in multiprocessing.active_children():
                child.terminate()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(0)


def _report_at_exit() -> None:
    if native := sys.modules.get("rankmem_simulator.alone.native"):
        native.listen_to_blind_reads(None)  # Python is about to shut down.
    is_first = os.environ.get(_FIRST_PID) == str(os.getpid())
    if _outcome_at_exit()[0] == "out_of_memory":
        claim()  # The rank may have had neither a process group nor a step yet.
    is_rank = _claimed_by == os.getpid() or (is_first and not os.path.exists(_claim_path))
    if is_rank and not _has_reported:
        _write(*_outcome_at_exit())


def _outcome_at_exit() -> tuple[str, str]:
    status, handled = _exit
    error = getattr(sys, "last_value", None) or (handled if status else None)
    if error is None and not status:
        return "finished", ""
    failures = sys.modules.get("rankmem._failures")
    if failures and (failures.is_in_allocator(error) or failures.find_outside(error)):
        return "out_of_memory", ""
    if missed_messages:
        return "needs_rank", f"{missed_messages[0]} The script has failed since."
    return "failed", ""


def _write(outcome: str, message: str) -> None:
    import json

    from rankmem_simulator.alone import native

    global _has_reported
    _has_reported = True
    whole = {"outcome": outcome, "message": message, "communicators": native.communicators()}
    path = os.path.join(FOLDER, f"rank-{RANK}.json")
    with open(f"{path}.part", "w") as file:
        json.dump({**whole, **report}, file)
    os.replace(f"{path}.part", path)
