"""Measures what jobs that leak cost the aggregator, and how long one run can delay another."""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.processes import cpu_seconds, megabytes
from benchmarks.scale import finish, record, replay
from harness import Workspace, python

LEAK = """
    import sys, torch, rankmem

    piled_up, steps, leaked = map(int, sys.argv[1:])
    x = torch.ones(1)
    kept = [x + x for _ in range(piled_up)]
    for _ in range(steps):
        kept += [x + x for _ in range(leaked)]
        rankmem.step()
"""
RING_KIB = 2**17  # so that these jobs, which do nothing but allocate, lose no event


def record_leak(workspace, piled_up, steps, leaked):
    folder = workspace.folder / f"leak-{piled_up}-{steps}-{leaked}"
    job = python(workspace.script(LEAK, "leak.py"), *map(str, (piled_up, steps, leaked)))
    workspace.rankmem(
        "run", "--record", folder, "--", *job, env={"RANKMEM_RING_KIB": str(RING_KIB)}
    )
    return folder


def cost_of(workspace, recording):
    """What storing it adds to an idle aggregator: CPU seconds, and MB of memory and of disk."""
    data = workspace.folder / f"data-{time.monotonic_ns()}"
    aggregator = workspace.serve("--data-dir", data)
    pid = aggregator.process.pid
    idle = cpu_seconds(pid), megabytes(pid, "VmHWM")
    workspace.rankmem("import", recording, "--run=leak", "--aggregator", aggregator.address)
    seconds, memory = cpu_seconds(pid) - idle[0], megabytes(pid, "VmHWM") - idle[1]
    aggregator.process.terminate()
    aggregator.process.wait()
    return seconds, memory, sum(file.stat().st_size for file in data.iterdir()) / 1e6


def growth(workspace, arguments):
    """A job that leaks 12 small tensors a step, and the same job for ten times the steps."""
    costs = []
    for steps in (arguments.steps, 10 * arguments.steps):
        costs.append(cost_of(workspace, record_leak(workspace, 0, steps, 12)))
        print(
            "{:>7} steps: {:.2f} CPU seconds, {:.1f} MB of memory, {:.1f} MB of disk".format(
                steps, *costs[-1]
            )
        )
    ratios = (long / short for short, long in zip(*costs, strict=True))
    print(
        "That is {:.1f} times the CPU, {:.1f} times the memory and {:.1f} times the disk.".format(
            *ratios
        )
    )


def piled_up(workspace, arguments):
    """A step of one allocation, beside few and beside many live tensors."""
    for live in (0, 200_000):
        before, after = (
            cost_of(workspace, record_leak(workspace, live, steps, 1))[0]
            for steps in (10, 10 + arguments.steps)
        )
        microseconds = 1e6 * (after - before) / arguments.steps
        print(f"With {live} live tensors, a step of one allocation takes {microseconds:.0f} µs.")


def fairness(workspace, _arguments):
    """The lag of a small live run, alone and while other runs send all that they can."""
    small, large = record(workspace, layers=1), record(workspace)
    leak = record_leak(workspace, 850_000, 1000, 12)
    loads = {
        "Alone": lambda aggregator: None,
        "Beside a backlog of 850,000 live tensors": lambda aggregator: workspace.rankmem(
            "import", leak, "--run=leak", "--aggregator", aggregator.address
        ),
        "Beside a backlog on 128 ranks": lambda aggregator: finish(
            replay(workspace, aggregator, large, "--ranks=128", "--steps=22", "--vary")
        ),
    }
    for name, load in loads.items():
        aggregator = workspace.serve("--data-dir", f"data-{time.monotonic_ns()}")
        flags = ["--ranks=2", "--pace=20", "--duration=15s"]
        live = replay(workspace, aggregator, small, *flags, run="live")
        time.sleep(2)
        load(aggregator)
        print(f"{name}: {finish(live).splitlines()[1]}", flush=True)
        aggregator.process.terminate()


def main():
    parts = {part.__name__: part for part in (growth, piled_up, fairness)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--steps", type=int, default=6000, help="of the shorter leaking job")
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(Workspace(Path(folder))) as workspace,
        ):
            parts[name](workspace, arguments)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
