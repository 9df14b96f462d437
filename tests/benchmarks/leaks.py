"""Measures what jobs that leak cost the aggregator, and how long one run can delay another."""

import time

from benchmarks.processes import cpu_seconds, megabytes
from benchmarks.replays import finish, new_aggregator, record, record_once, replay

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
STEPS = 6000


def record_leak(workspace, piled_up, steps, leaked):
    arguments = [str(number) for number in (piled_up, steps, leaked)]
    return record_once(
        workspace,
        "-".join(["leak", *arguments]),
        workspace.script(LEAK, "leak.py"),
        *arguments,
        env={"RANKMEM_RING_KIB": str(RING_KIB)},
    )


def cost_of(workspace, recording):
    """What storing it adds to an idle aggregator: CPU seconds, and MB of memory and of disk."""
    with new_aggregator(workspace) as aggregator:
        pid = aggregator.process.pid
        idle = cpu_seconds(pid), megabytes(pid, "VmHWM")
        finish(replay(workspace, aggregator, recording, "--ranks=1"))
        seconds, memory = cpu_seconds(pid) - idle[0], megabytes(pid, "VmHWM") - idle[1]
        aggregator.process.terminate()  # which empties SQLite's log into the store
        aggregator.process.wait()
        return seconds, memory, sum(file.stat().st_size for file in workspace.data.iterdir()) / 1e6


def leaks(workspace, _arguments):
    """A job that leaks 12 small tensors a step, and the same job for ten times the steps."""
    costs = []
    for steps in (STEPS, 10 * STEPS):
        seconds, memory, disk = cost = cost_of(workspace, record_leak(workspace, 0, steps, 12))
        costs.append(cost)
        print(
            f"{steps:>6} steps: {seconds:.2f} CPU seconds, {memory:.1f} MB of memory, "
            f"{disk:.1f} MB of disk"
        )
    cpu, memory, disk = (long / short for short, long in zip(*costs, strict=True))
    print(f"That is {cpu:.1f} times the CPU, {memory:.1f} the memory and {disk:.1f} the disk.")


def live_tensors(workspace, _arguments):
    """A step of one allocation, beside few and beside many live tensors."""
    steps = 5 * STEPS
    for live in (0, 200_000):
        before, after = (
            cost_of(workspace, record_leak(workspace, live, count, 1))[0]
            for count in (10, 10 + steps)
        )
        microseconds = 1e6 * (after - before) / steps
        print(f"With {live} live tensors, a step of one allocation takes {microseconds:.0f} µs.")


def fairness(workspace, _arguments):
    """The lag of a small live run, alone and while another run sends all that it can."""
    small, large = record(workspace, layers=1), record(workspace)
    leak = record_leak(workspace, 850_000, 1000, 12)
    for name, backlog in [
        ("Alone", None),
        ("Beside 8 ranks with 850,000 live tensors each", [leak, "--ranks=8"]),
        ("Beside a backlog on 1,024 ranks", [large, "--ranks=1024", "--steps=22", "--vary"]),
    ]:
        with new_aggregator(workspace) as aggregator:
            flags = ["--ranks=2", "--pace=20", "--duration=20s"]
            live = replay(workspace, aggregator, small, *flags, run="live")
            time.sleep(2)
            if backlog:
                finish(replay(workspace, aggregator, *backlog))
            print(f"{name}: {finish(live).splitlines()[1]}")
