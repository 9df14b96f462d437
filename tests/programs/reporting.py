"""How a program under test tells the test what it worked out by itself."""

import json
import os
from pathlib import Path

_values = {}


def report(rank=None, **values):
    _values.update(values)
    rank = os.environ.get("RANK", 0) if rank is None else rank
    Path(os.environ["REPORTS"], f"report-{rank}.json").write_text(json.dumps(_values))


def nbytes(tensors):
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def by_module(sizes):
    """Adds up pairs of a parameter's name and a size, by the module that owns the parameter."""
    totals = {}
    for name, size in sizes:
        module = name.rpartition(".")[0]
        totals[module] = totals.get(module, 0) + size
    return totals
