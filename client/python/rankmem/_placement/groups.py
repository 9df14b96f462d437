"""These functions describe the rank's process groups. They keep no state.

None of them goes through a group's ranks, which may be all of a large job's.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

_MAX_GROUPS = 24
_MAX_NAME_LENGTH = 48
_NOT_NAMES = {"", "undefined", "default_pg", "mesh_default"}
# A few trained parameters are often outside DDP, such as the temperature of a loss.
_MIN_REPLICATED_SHARE = 0.9


def members(group: Any) -> Collection[int]:
    ranks: Collection[int] = dist.distributed_c10d._world.pg_group_ranks.get(group, ())
    return ranks


def describe(group: Any, name: str = "") -> dict[str, object]:
    return {
        "name": name.encode("ascii", "replace").decode()[:_MAX_NAME_LENGTH],
        "size": group.size(),
        "first_rank": next(iter(members(group)), 0),
        "position": group.rank(),
    }


def names_of_the_world(mesh: Any) -> list[str]:
    """A mesh makes no group for a dimension that has all ranks, so only the mesh has its name."""
    names = mesh.mesh_dim_names or ()
    return [name for i, name in enumerate(names) if mesh.size(i) == dist.get_world_size()]


def named_groups(world_names: Iterable[str]) -> list[dict[str, object]]:
    by_name = dict.fromkeys(sorted(world_names), dist.group.WORLD)
    for group in list(dist.distributed_c10d._world.pg_map):
        description = getattr(group, "group_desc", "")
        if description not in _NOT_NAMES and group.size() > 1:
            by_name.setdefault(description.removeprefix("mesh_"), group)
    return [describe(group, name) for name, group in by_name.items()][:_MAX_GROUPS]


def data_parallel_group(modules: Iterable[Module], trained: Mapping[int, Tensor]) -> Any:
    """Returns the group over which DDP replicates the trained parameters, or None.

    There is none if DDP leaves out many of them, as it must with a rank's own experts.
    """
    replicated: Counter[Any] = Counter()
    for module in modules:
        if isinstance(module, DistributedDataParallel):
            attributes = vars(module)
            replicated[attributes.get("process_group")] += sum(
                parameter.numel()
                for parameter in attributes.get("_module_parameters", ())
                if id(parameter) in trained
            )
    if not replicated or not trained:
        return None
    group, elements = replicated.most_common(1)[0]
    all_elements = sum(parameter.numel() for parameter in trained.values())
    return group if members(group) and elements >= _MIN_REPLICATED_SHARE * all_elements else None
