"""This package is the part of the GPU simulator that has to be in Python.

Every Python of a simulated job calls `install` at start-up. The package then changes other packages
as they are imported, and imports none itself. Like the sitecustomize.py that calls it, it must load
on a Python that rankmem does not support.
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
    if os.environ.get("RANKMEM_PLAN_FOLDER"):
        from rankmem_simulator import alone

        alone.install()
