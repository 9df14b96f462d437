"""FailedBuild remembers that the probe did not compile, so that other ranks need not try.

The memory is a file in the probe's cache, which lasts for a day and serves later jobs too.
_build.py writes it while it holds the build's file lock.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from rankmem._errors import OwnErrors

# The cause may pass without a sign, as a full disk or a missing package does.
_MAX_AGE_SECONDS = 24 * 3600
_COMPILER_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH")


class FailedBuild:
    """Each compiler, with each choice of settings, has a file of its own beside the library."""

    def __init__(self, library: Path, command: Sequence[str]) -> None:
        """`command` is the compiler, which must exist, with its options."""
        compiler = os.path.realpath(shutil.which(command[0]) or command[0])
        status = os.stat(compiler)
        variables = [os.environ.get(name) for name in _COMPILER_VARIABLES]
        settings = (compiler, status.st_size, status.st_mtime_ns, list(command), variables)
        digest = hashlib.sha256(repr(settings).encode()).hexdigest()
        self._path = library.with_suffix(f".{digest[:12]}.failed")

    def recall(self) -> str | None:
        """Returns the failure's message, if the same build has failed lately."""
        with OwnErrors(OSError):
            if time.time() - self._path.stat().st_mtime < _MAX_AGE_SECONDS:
                return self._path.read_text(errors="replace") or "the probe does not compile"
        return None

    def remember(self, message: str) -> None:
        with OwnErrors(OSError):
            self._path.write_text(message, errors="replace")
