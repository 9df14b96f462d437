"""Measures what rankmem and its peers cost a training process, on this machine.

rankmem sends to a live aggregator. The part `step_time` runs step_time.py, on the CPU and on a
simulated GPU unless --device names a real one. In the other parts each tool has a process of its
own, and they take short turns in random order. A second plain process shows the noise.
"""

import argparse
import contextlib
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.processes import cpu_seconds, megabytes
from harness import EXECUTABLE, TESTS, Workspace, processes_with, python, reserve_address, wait_for

WORKLOAD = TESTS / "benchmarks/workload.py"
TURNS = {"transformer": (5, 100), "compute_bound": (1, 25)}  # the steps in a turn, and the rounds
PEERS = os.environ.get("RANKMEM_PEERS")  # the folder that TraceML and stormlog are installed in
SLOW_ROUNDS = 4
START_UP = """
    import time, rankmem, torch
    start = time.perf_counter()
    rankmem.start()
    print(time.perf_counter() - start)
"""


class Worker:
    def __init__(self, workspace, load, tool, device="cpu"):
        self.run = f"{workspace.folder.name}-{time.monotonic_ns()}"
        command = python(WORKLOAD, load, tool, device)
        if tool == "rankmem":
            command = [
                EXECUTABLE,
                "run",
                "--run",
                self.run,
                "--aggregator",
                workspace.aggregator.address,
                "--",
                *command,
            ]
        if tool == "TraceML":
            ports = (
                f"--{name}-port={reserve_address().split(':')[1]}"
                for name in ("aggregator", "master")
            )
            command = ["traceml", "run", *ports, WORKLOAD, "--args", load, tool, device]
        path = [str(TESTS), workspace.environment["PYTHONPATH"]]
        if tool in ("TraceML", "stormlog"):
            path.append(PEERS)
        variables = {"PYTHONPATH": os.pathsep.join(path)}
        self.process = workspace.start(*command, env=variables, stderr=subprocess.DEVNULL)

    def take_turn(self, count):
        print(count, file=self.process.stdin, flush=True)
        return next(
            float(line.split()[1]) for line in self.process.stdout if line.startswith("seconds ")
        )

    def pid_of(self, argument):
        """That of the rank's own process, or of its relay."""
        marker = f"RANKMEM_RUN={self.run}\0".encode()
        return next(
            int(folder.name)
            for folder in processes_with(argument)
            if marker in (folder / "environ").read_bytes()
        )


def take_turns(workers, count, rounds):
    """The seconds of each tool in each round."""
    for worker in workers.values():
        for _ in range(6 // min(count, 3)):
            worker.take_turn(count)
    seconds = {tool: [] for tool in workers}
    for _ in range(rounds):
        for tool in random.sample(list(workers), len(workers)):
            seconds[tool].append(workers[tool].take_turn(count))
    return seconds


@contextlib.contextmanager
def workers_for(workspace, load, tools, device="cpu"):
    workers = {tool: Worker(workspace, load, tool, device) for tool in ["plain", *tools]}
    yield workers
    for worker in workers.values():
        worker.process.communicate()


def check_nothing_was_lost(workspace):
    assert all(
        run["lost_events"] == 0
        for run in workspace.query("runs", "--aggregator", workspace.aggregator.address)["runs"]
    )


def compare(workspace, load, tools, rounds, device):
    steps = TURNS[load][0]
    with workers_for(workspace, load, tools, device) as workers:
        seconds = take_turns(workers, steps, rounds)
    plain = seconds.pop("plain")
    print(
        f"{load}, {1000 * statistics.median(plain) / steps:.1f} ms a step: "
        "in all; in the median round"
    )
    for tool, own in seconds.items():
        median = statistics.median(a / b for a, b in zip(own, plain, strict=True))
        print(f"  {tool:<28}{sum(own) / sum(plain) - 1:>+10.1%}{median - 1:>+10.1%}", flush=True)


def step_time(workspace, device):
    path = os.pathsep.join([str(TESTS), workspace.environment["PYTHONPATH"]])
    # Replacing PYTHONPATH leaves it to each process whether it is recorded.
    command = ["env", f"PYTHONPATH={path}", *python("-m", "benchmarks.step_time"), "--device"]
    places = {f"On {device}": ["--", *command, device]}
    if device == "cpu":
        places["On a simulated GPU"] = ["--simulate-gpus", "1", "--", *command, "cuda"]
    for place, flags in places.items():
        print(f"{place}: a plain step, and the extra time with its standard error", flush=True)
        run = [EXECUTABLE, "run", "--aggregator", workspace.aggregator.address, *flags]
        process = workspace.start(*run, stdout=None)
        errors = process.communicate()[1]
        assert process.returncode == 0, errors


def peers(workspace, device):
    for load, (_, rounds) in TURNS.items():
        if PEERS:
            compare(workspace, load, ["control", "TraceML", "stormlog"], rounds, device)
        compare(
            workspace,
            load,
            ["torch.profiler", "torch.profiler, categories", "MemTracker"],
            SLOW_ROUNDS,
            device,
        )


def probe_time(workspace, _device):
    count = 2000
    extras = {"rankmem": [], "control": []}
    for _ in range(7):  # equal processes differ by more than their rounds do
        with workers_for(workspace, "allocations", extras) as workers:
            seconds = take_turns(workers, count, 150)
        assert workspace.steps(workers["rankmem"].run)[-1]["allocations"] == count
        for tool, own in extras.items():
            pairs = zip(seconds[tool], seconds["plain"], strict=True)
            own.append(1e9 * statistics.median(a - b for a, b in pairs) / count)
    for tool, own in extras.items():
        print(
            f"an allocation and its free, {tool}: {statistics.median(own):+.0f} ns, "
            f"from {min(own):+.0f} to {max(own):+.0f}"
        )


def footprint(workspace, _device):
    with workers_for(workspace, "transformer", ["rankmem"]) as workers:
        recorded = workers["rankmem"]
        take_turns(workers, 100, 3)  # enough to have used the whole ring
        wait_for(lambda: workspace.steps(recorded.run)[400:])
        events = 2 * workspace.steps(recorded.run)[-1]["allocations"]
        relay = recorded.pid_of("relay")
        cpu_before, start = cpu_seconds(relay), time.monotonic()
        for step in range(round(20 * 20_000 / events)):
            time.sleep(max(start + step * events / 20_000 - time.monotonic(), 0))
            recorded.take_turn(1)
        share = (cpu_seconds(relay) - cpu_before) / (time.monotonic() - start)
        added = megabytes(recorded.pid_of(str(WORKLOAD))) - megabytes(workers["plain"].process.pid)
        print(f"{events // 2} allocations a step")
        print(
            f"memory: {added:.1f} MB more in the rank, and {megabytes(relay):.1f} MB in its relay"
        )
        print(f"the relay at 20,000 events a second: {share:.1%} of a core")


def start_up(workspace, _device):
    variables = {"RANKMEM_AGGREGATOR": workspace.aggregator.address}
    script = workspace.script(START_UP)
    seconds = [float(workspace.execute(*python(script), env=variables).stdout) for _ in range(5)]
    print(f"start-up: {1000 * statistics.median(seconds):.0f} ms")


def main():
    parts = {part.__name__: part for part in (step_time, probe_time, footprint, start_up, peers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", action="append", choices=parts)
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(Workspace(Path(folder))) as workspace,
        ):
            parts[name](workspace, arguments.device)
            check_nothing_was_lost(workspace)


if __name__ == "__main__":
    main()
