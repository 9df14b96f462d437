"""This module lets torch make process groups whose other ranks are absent.

NCCL's groups stay torch's own, since they decide when blocks are reused. They only have to be told
the result of a split. A gloo group would connect to its ranks, so torch's fake backend takes its
place, under gloo's name.
"""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from torch._C import _distributed_c10d
from torch._C._distributed_c10d import ProcessGroup

from rankmem_simulator.alone import ending, native, stages


def _note_group(members: Sequence[int], rank: int, description: str | None) -> None:
    """`rank` and `members` are ranks of the whole job."""
    if rank in members:
        native.expect_split(len(members), members.index(rank))
        stages.note_group(members, description or "")


def _join_world(rank: int, world_size: int) -> None:
    if world_size > 1 and rank != ending.RANK:
        raise RuntimeError(
            f"this process joins as rank {rank}, but rankmem plan has started it as rank "
            f"{ending.RANK}. A plan runs one rank at a time, so give it the script without a "
            "launcher or `mp.spawn`, and take the rank from the variable RANK"
        )
    ending.claim()


def _watch_new_groups(c10d: Any) -> None:
    make_group = c10d._new_process_group_helper
    signature = inspect.signature(make_group)

    @functools.wraps(make_group)
    def new_group(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        if members := given["global_ranks_in_group"]:
            _note_group(list(members), c10d.get_rank(), given.get("group_desc"))
        else:
            _join_world(given["group_rank"], given["group_size"])
        return make_group(*args, **kwargs)

    c10d._new_process_group_helper = new_group


def _watch_splits(c10d: Any) -> None:
    split = c10d.split_group

    @functools.wraps(split)
    def split_group(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(split).bind(*args, **kwargs).arguments
        parent = c10d.get_process_group_ranks(given.get("parent_pg") or c10d.GroupMember.WORLD)
        for part in given.get("split_ranks") or ():
            if all(0 <= index < len(parent) for index in part):  # Otherwise torch objects.
                members = [parent[index] for index in part]
                _note_group(members, c10d.get_rank(), given.get("group_desc"))
        return split(*args, **kwargs)

    c10d.split_group = split_group


def _make_gloo(options: Any, _backend_options: object) -> Any:
    fake: Any = _distributed_c10d.FakeProcessGroup
    return fake._create_internal(options.group_rank, options.group_size, fake.Options())


def _replace_gloo(c10d: Any) -> None:
    if hasattr(c10d, "_create_gloo_process_group"):
        c10d._create_gloo_process_group = _make_gloo
        c10d._register_builtin_gloo_backend()
        return

    class Refusal:
        def __init__(self, *_args: object, **_kwargs: object) -> None:
            raise RuntimeError(
                "rankmem plan cannot make a gloo process group with this release of torch. Plan "
                "with torch 2.16 or later, or give the script's groups the backend 'nccl'"
            )

    c10d.ProcessGroupGloo = Refusal


def _pass(*_args: object, **_kwargs: object) -> None:
    pass


def adapt(c10d: Any) -> None:
    _watch_new_groups(c10d)
    _watch_splits(c10d)
    _replace_gloo(c10d)
    c10d._store_based_barrier = _pass
    ProcessGroup.monitored_barrier = _pass  # type: ignore[attr-defined]
