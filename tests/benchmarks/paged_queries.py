"""Measures how the cost of a query whose answer has many pages grows with that answer."""

import os
import pickle
import subprocess

from benchmarks.processes import cpu_seconds
from benchmarks.replays import finish, new_aggregator, record, replay
from harness import EXECUTABLE

ROUNDS = 2


def import_step(workspace, aggregator, run, allocations, lines):
    """Stores one step, whose allocations come from so many lines in turn and are never freed."""
    outer = [{"filename": "/app/train.py", "line": line, "name": "train"} for line in (3, 2, 1)]
    stacks = [
        [{"filename": f"/app/part_{line // 100}.py", "line": line % 100 + 1, "name": "f"}, *outer]
        for line in range(lines)
    ]
    trace = [
        {
            "action": "alloc",
            "addr": n << 20,
            "size": 512 + n,
            "time_us": n,
            "frames": stacks[n % lines],
        }
        for n in range(allocations)
    ]
    file = workspace.folder / "snapshot.pickle"
    file.write_bytes(pickle.dumps({"segments": [], "device_traces": [trace]}))
    workspace.rankmem("import", file, "--run", run, "--aggregator", aggregator.address)


def cost_of(workspace, aggregator, *command):
    """Returns the CPU seconds of the command and the aggregator together, as a mean."""
    seconds = -cpu_seconds(aggregator.process.pid)
    for _ in range(ROUNDS):
        process = workspace.start(EXECUTABLE, *command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, process.stderr.read()
        seconds += usage.ru_utime + usage.ru_stime
    return (seconds + cpu_seconds(aggregator.process.pid)) / ROUNDS


def paged_queries(workspace, _arguments):
    """Each command is asked about a run, and about one of ten times the size."""
    with new_aggregator(workspace) as aggregator:
        import_step(workspace, aggregator, "other", allocations=1, lines=1)
        for times in (1, 10):
            import_step(workspace, aggregator, f"calls-{times}", 25_000 * times, lines=100)
            import_step(workspace, aggregator, f"lines-{times}", 8000 * times, 8000 * times)
            flags = [f"--ranks={200 * times}", "--steps=20"]
            recording = record(workspace, layers=1)
            finish(replay(workspace, aggregator, recording, *flags, run=f"ranks-{times}"))
        sources = {"--aggregator": aggregator.address, "--data-dir": workspace.data}
        for size, (*command, run) in [
            ("50,000 nodes", ["tree", "calls"]),
            ("8,000 sites", ["peak", "lines"]),
            ("8,000 lines", ["diff", "other", "lines"]),
            ("200 ranks", ["steps", "ranks"]),
        ]:
            for source in sources.items():
                small, large = (
                    cost_of(workspace, aggregator, *command, f"{run}-{times}", *source)
                    for times in (1, 10)
                )
                print(
                    f"{command[0]:<6}{source[0]:<13}{size:>12}: {small:.2f} CPU seconds; "
                    f"ten times as many: {large:.2f}, or {large / small:.1f} times"
                )
