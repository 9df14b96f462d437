"""These functions print the package's warnings on standard error, from any thread.

Each warning is one line and is printed once, and the program goes on.
"""

import sys

from rankmem._errors import OwnErrors

# An error whose text differs in every step must fill neither the log nor the memory.
_MAX_LINES = 16

_printed: set[str] = set()


def warn(message: str) -> None:
    line = message.strip().partition("\n")[0]
    if line not in _printed and len(_printed) < _MAX_LINES and sys.stderr is not None:
        _printed.add(line)
        with OwnErrors(OSError, ValueError):  # the stream is broken or closed
            print(f"rankmem: {line}", file=sys.stderr, flush=True)


def warn_not_recording(cause: object) -> None:
    warn(f"not recording memory (training is not affected): {cause}")
