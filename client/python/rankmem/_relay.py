"""This module makes the command line of a rank's relay, the process that sends its records.

The Client calls it when the process becomes a rank, and the probe then starts the command.
"""

import dataclasses
import os
import site
import sys
import sysconfig
from pathlib import Path

import torch

from rankmem import frameworks
from rankmem._errors import OwnErrors
from rankmem._installation import SOURCE_ROOT, executable
from rankmem._schedule import Schedule
from rankmem._warnings import warn


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `start`. The relay finds those that are None."""

    aggregator: str | None = None
    run: str | None = None
    place: tuple[int, int] | None = None
    schedule: Schedule | None = None


def relay_command(
    options: Options, group: tuple[int, int] | None, *, late: bool, helper: bool
) -> list[str]:
    command = [executable(), "relay"]
    flags = {"aggregator": options.aggregator, "run": options.run, "program": _program()}
    command += [f"--{flag}={value}" for flag, value in flags.items() if value]
    command += [f"--library-path={path}" for path in library_paths()]
    for flag, place in (("--place", options.place), ("--group", group)):
        if place is not None:
            command += [flag, *map(str, place)]
    return command + ["--late-start"] * late + ["--helper"] * helper


def chosen_schedule(options: Options) -> Schedule | None:
    text = os.environ.get("RANKMEM_SCHEDULE")
    if options.schedule is not None or not text:
        return options.schedule
    with OwnErrors(ValueError) as caught:
        return Schedule.parse(text)
    warn(f"RANKMEM_SCHEDULE is ignored, so only the default steps are traced: {caught.error}")
    return None


def library_paths() -> list[str]:
    """Returns the folders whose files are not the user's own code."""
    paths = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    paths += [*site.getsitepackages(), site.getusersitepackages()]
    paths += [os.path.dirname(file) for file in (torch.__file__, __file__)]
    paths.append(str(SOURCE_ROOT / "client/simulator"))
    paths += frameworks.generated_code()
    return sorted({path for path in paths if path})


def _program() -> str:
    script = sys.argv[0] if sys.argv else ""
    return Path(script).stem if script and not script.startswith("-") else "python"
