"""This module knows which Pythons the probe can be built for.

sitecustomize.py loads it before the rest of the package, so it must work on any Python 3.
"""

from __future__ import annotations

import sys

_OLDEST, _NEWEST = (3, 11), (3, 14)  # client/probe/cpython/python_interpreter.cc has the same


def why_unsupported() -> str | None:
    """Returns None for a Python that rankmem supports."""
    version = sys.version_info[:2]
    free_threaded = "t" in getattr(sys, "abiflags", "")
    if sys.implementation.name == "cpython" and _OLDEST <= version <= _NEWEST and not free_threaded:
        return None
    name = f"{'free-threaded ' * free_threaded}{sys.implementation.name} {version[0]}.{version[1]}"
    wanted = "CPython {}.{} to {}.{} with the GIL".format(*_OLDEST, *_NEWEST)
    return f"{sys.executable} is {name}, and rankmem needs {wanted}"
