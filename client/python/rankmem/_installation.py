"""This module finds the `rankmem` executable and the probe's sources.

A wheel has them within the package, and a checkout or a CMake installation has them beside it.
"""

import os
import signal
import sys
import sysconfig
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_NATIVE = _PACKAGE / "_native"

# The folder that the probe's #include lines are relative to.
SOURCE_ROOT = _NATIVE / "share/rankmem" if _NATIVE.exists() else _PACKAGE.parents[2]


def executable() -> str:
    places = (_NATIVE / "bin/rankmem", Path(sysconfig.get_path("scripts"), "rankmem"))
    found = next((str(place) for place in places if os.access(place, os.F_OK)), "rankmem")
    return os.environ.get("RANKMEM_EXECUTABLE") or found


def main() -> None:
    """Runs the executable. This is the `rankmem` command that a wheel installs."""
    # Python ignores these, which the user's job would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(_NATIVE / "bin/rankmem", sys.argv)
