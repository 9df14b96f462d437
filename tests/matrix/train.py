"""Runs the set-up named first. With --oracle, PyTorch's categorizer watches the last step too."""

import contextlib
import os
import sys

import setups
import torch
import torch.distributed as dist
from reporting import report

STEPS = 16


def oracle_at_peak(profiler):
    """The size and category of each allocation that is live at MemoryProfile's own peak."""
    profile = profiler._memory_profile()
    live, level, peak, at_peak = {}, 0, 0, {}
    for _, action, (key, version), size in profile.timeline:
        if action.name == "DESTROY":
            level -= size
            live.pop(key, None)
        elif action.name == "INCREMENT_VERSION":
            live[key] = (size, version + 1)
        else:
            level += size
            live[key] = (size, version)
        if level > peak:
            peak, at_peak = level, dict(live)

    def name_of(key, version):
        category = profile._categories.get(key, version) if hasattr(key, "id") else None
        return category.name.lower() if category else "unknown"

    return [(size, name_of(key, version)) for key, (size, version) in at_peak.items()]


def train(name, flags, rank=None):
    torch.manual_seed(0)
    training = getattr(setups, name)()
    report(rank, expected=training.expected, at_least=training.at_least)
    profiler = torch.profiler.profile(profile_memory=True, record_shapes=True, with_stack=True)
    for step in range(STEPS):
        if step == 2 and "--late-start" in flags:
            import rankmem

            rankmem.start()
        watched = step == STEPS - 1 and "--oracle" in flags
        with profiler if watched else contextlib.nullcontext():
            training.iterate()
    if not watched:
        return
    try:
        report(rank, oracle=oracle_at_peak(profiler))
    except Exception as error:
        report(rank, oracle_failure=type(error).__name__)


def join_group(rank, **options):
    if setups.DEVICE == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group("nccl" if setups.DEVICE == "cuda" else "gloo", rank=rank, **options)


def train_spawned(rank, name, flags, store):
    join_group(rank, init_method=f"file://{store}", world_size=2)
    train(name, flags, rank)
    dist.destroy_process_group()


def train_forked(name, flags, rank, ranks, aggregator, folder):
    """For a process forked from one that has imported torch, which saves most of the time."""
    import rankmem

    torch.set_num_threads(1)
    os.environ.update(REPORTS=folder, GLOO_SOCKET_IFNAME="lo")
    rankmem.start(aggregator, "second", rank=rank, world_size=ranks)
    if ranks > 1:
        train_spawned(rank, name, flags, os.path.join(folder, "store"))
    else:
        train(name, flags)
    rankmem.stop()


if __name__ == "__main__":
    if "--spawn" in sys.argv:
        torch.multiprocessing.spawn(
            train_spawned,
            (sys.argv[1], sys.argv, os.path.abspath(f"store-{os.getpid()}")),
            nprocs=2,
        )
    elif "RANK" in os.environ:
        join_group(int(os.environ["RANK"]))
        train(sys.argv[1], sys.argv)
        dist.destroy_process_group()
    else:
        train(sys.argv[1], sys.argv)
