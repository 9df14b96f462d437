"""Trains under one tool, and answers each number on standard input with the time that it took."""

import argparse
import contextlib
import sys
import time
import warnings

import torch

from benchmarks.loads import LOADS, Trainer


def profiler(categorize):
    @contextlib.contextmanager
    def around_step(*_):
        with torch.profiler.profile(
            profile_memory=True, record_shapes=True, with_stack=True
        ) as profile:
            yield
        if categorize:
            _ = profile._memory_profile().timeline

    return around_step


@contextlib.contextmanager
def mem_tracker(model, optimizer):
    from torch.distributed._tools.mem_tracker import MemTracker

    tracker = MemTracker()
    tracker.track_external(model, optimizer)
    with tracker:
        yield


def start(tool):
    """Returns what goes around each step."""
    if tool == "MemTracker":
        return mem_tracker
    if tool.startswith("torch.profiler"):
        return profiler(categorize=tool.endswith("categories"))
    if tool == "TraceML":
        import traceml_ai

        traceml_ai.init(mode="auto")
        return lambda model, _: traceml_ai.trace_step(model)
    if tool == "stormlog":
        from stormlog.cpu_profiler import CPUMemoryTracker

        CPUMemoryTracker().start_tracking()
    return lambda *_: contextlib.nullcontext()


def training(load, device, tool):
    trainer = Trainer(load, device)
    around_step = start(tool)

    def train(steps):
        for _ in range(steps):
            with around_step(trainer.model, trainer.optimizer):
                loss = trainer.step()
        loss.item()

    return train


def allocator(count, frames=17):
    """With `main`, the module and the last call, the stack has 20 frames."""
    if frames > 0:
        return allocator(count, frames - 1)
    for _ in range(count):
        torch.empty(16)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("load", choices=[*LOADS, "allocations"])
    parser.add_argument("tool")
    parser.add_argument("device")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    work = (
        allocator
        if arguments.load == "allocations"
        else training(arguments.load, arguments.device, arguments.tool)
    )
    for line in sys.stdin:
        start_time = time.perf_counter()
        work(int(line))
        print("seconds", time.perf_counter() - start_time, flush=True)
        if arguments.load == "allocations" and arguments.tool == "rankmem":
            sys.modules["rankmem"].step()


if __name__ == "__main__":
    main()
