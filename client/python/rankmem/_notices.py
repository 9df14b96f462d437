"""How the client speaks of trouble: one line, once, and the program goes on."""

import sys

_said: set[str] = set()


def warn(message: str) -> None:
    line = message.strip().partition("\n")[0]
    if line not in _said and sys.stderr is not None:
        _said.add(line)
        print(f"rankmem: {line}", file=sys.stderr, flush=True)
