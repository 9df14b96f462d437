"""This package lets one process stand alone for one rank of a large job, for `rankmem plan`.

The script runs unchanged, and waits for no other rank. The ranks of a plan run one after another,
and share the folder that RANKMEM_PLAN_FOLDER names.

    store, groups      process groups come to be without their other ranks
    exchange, mailbox  a rank receives what an earlier one has sent
    pipelining, stages a pipeline's stage runs without its neighbours, and the others are found
    reads, read_uses   blind reads that can change sizes are told from harmless ones
    host_memory        weights that the host cannot hold end the process early
    settling, ending   the process stops by itself, and leaves its report

Only `ending` is imported at start-up. The others follow the modules that they adapt.
"""

from __future__ import annotations

import importlib

from rankmem_simulator.alone import ending
from rankmem_simulator.imports import adapt_on_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# For each module, these are the modules of this package whose `adapt` is called with it.
_ADAPTERS = {
    "rankmem._client": ("settling",),
    "torch": ("host_memory", "reads"),
    "torch.distributed": ("store",),
    "torch.distributed.distributed_c10d": ("groups", "exchange"),
    "torch.distributed.pipelining.stage": ("pipelining",),
    "torch.distributed.rendezvous": ("store",),
}


def _adapter(names: tuple[str, ...]) -> Callable[[object], None]:
    def adapt(module: object) -> None:
        for name in names:
            importlib.import_module(f"{__name__}.{name}").adapt(module)

    return adapt


def install() -> None:
    ending.install()
    adapt_on_import({module: _adapter(names) for module, names in _ADAPTERS.items()})
