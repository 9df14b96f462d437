"""Always-on memory telemetry for distributed PyTorch training.

`rankmem run -- COMMAND` needs none of this. A program that is started in another way calls
`start()` once, as early as it can.
"""

from rankmem._api import record, start, step, stop
from rankmem._memory import Allocation, Allocations, Frame, Memory
from rankmem._schedule import Schedule

__all__ = [
    "Allocation",
    "Allocations",
    "Frame",
    "Memory",
    "Schedule",
    "record",
    "start",
    "step",
    "stop",
]
__version__ = "0.1.0"
