"""The part of the simulator that has to be in Python. Every Python of a simulated job loads it.

It changes other packages as they are imported, and imports none itself. Like the file that calls
`install`, it must load on a Python that rankmem does not support.
"""

from __future__ import annotations

import os

from rankmem_simulator import torch_support, writes
from rankmem_simulator.imports import adapt_on_import


def install() -> None:
    adapters = dict(torch_support.ADAPTERS)
    if os.environ.get("RANKMEM_SIMULATED_GUARD"):
        adapters.update(writes.ADAPTERS)
    adapt_on_import(adapters)
