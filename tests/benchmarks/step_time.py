"""Measures how much longer a training step takes under rankmem, and prints a row for each load.

Equal processes differ in speed by more than rankmem costs, mostly through the addresses that they
happen to get. So each trial forks one process for each tool from this one, and they take short
turns in random order. A second plain process is the control, which shows the noise that is left.

rankmem has its default settings. Once in a thousand steps it traces two, which a trial is too short
to meet. So another process traces every step, and counts for that share.
"""

import argparse
import gc
import math
import multiprocessing
import os
import random
import statistics
import time
import warnings

import torch

import rankmem
from benchmarks.loads import LOADS, Trainer

TRACED_SHARE = 2 / 1000
WARM_UP_STEPS = 5
WARM_UP_SECONDS = 0.5
SECONDS_PER_TURN = 0.04
TRACED_EVERY = 8  # rounds
TOOLS = {
    "plain": lambda: None,
    "control": lambda: None,
    "rankmem": lambda: rankmem.start(run=f"untraced-{os.getpid()}"),
    "traced": lambda: rankmem.start(run=f"traced-{os.getpid()}", schedule=rankmem.Schedule()),
    "history": lambda: torch.cuda.memory._record_memory_history(max_entries=100_000),
}


def serve(driver, tool, load, arguments):
    """Answers each number of steps with the seconds that one of them took."""
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    TOOLS[tool]()
    trainer = Trainer(load, arguments.device)
    while steps := driver.recv():
        start = clock()
        for _ in range(steps):
            loss = trainer.step()
        loss.item()
        driver.send((clock() - start) / steps)
    rankmem.stop()


class Worker:
    def __init__(self, *task):
        self._pipe, other_end = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        self._process = fork.Process(target=serve, args=(other_end, *task), daemon=True)
        self._process.start()
        other_end.close()
        self.take_turn(WARM_UP_STEPS)
        self.take_turn(math.ceil(WARM_UP_SECONDS / self.take_turn(1)))

    def take_turn(self, steps):
        self._pipe.send(steps)
        return self._pipe.recv()

    def stop(self):
        self._pipe.send(0)
        self._process.join()


def trial(tools, load, arguments):
    """Returns the mean seconds of a step under each tool."""
    workers = {tool: Worker(tool, load, arguments) for tool in random.sample(tools, len(tools))}
    steps = math.ceil(SECONDS_PER_TURN / workers["plain"].take_turn(1))
    seconds = {tool: [] for tool in tools}
    end = time.monotonic() + arguments.seconds
    while time.monotonic() < end:
        for tool in random.sample(tools, len(tools)):
            if tool != "traced" or len(seconds["plain"]) % TRACED_EVERY == 0 or not seconds[tool]:
                seconds[tool].append(workers[tool].take_turn(steps))
    for worker in workers.values():
        worker.stop()
    means = {tool: statistics.mean(own) for tool, own in seconds.items()}
    means["rankmem"] += TRACED_SHARE * (means["traced"] - means["rankmem"])
    return means


def extra_time(trials, tool):
    """The mean over the trials, and its standard error."""
    extras = [each[tool] / each["plain"] - 1 for each in trials]
    error = statistics.stdev(extras) / math.sqrt(len(extras))
    return f"{tool} {statistics.mean(extras):+.2%} ± {error:.2%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", action="append", choices=LOADS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=8, help="of a trial")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    gc.freeze()  # or a full collection would copy all inherited pages, in one process's turn
    tools = [tool for tool in TOOLS if tool != "history" or arguments.device != "cpu"]
    for load in arguments.load or LOADS:
        trials = [trial(tools, load, arguments) for _ in range(arguments.trials)]
        step_ms = 1000 * statistics.median(each["plain"] for each in trials)
        extras = (f"{extra_time(trials, tool):<28}" for tool in tools[1:])
        print(f"{load:<14}{step_ms:>7.1f} ms   ", *extras, flush=True)


if __name__ == "__main__":
    main()
