"""Measures what rankmem adds to a step's time, on this machine.

Three processes train the same model: one recorded, one plain, and a second plain one as the control
that shows the noise. They take turns, in a new random order each round.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time

WORKLOADS = {
    "dispatch-bound": {"width": 16, "tokens": 8, "steps": 40},
    "compute-bound": {"width": 256, "tokens": 256, "steps": 2},
}


def train(device, width, tokens, steps):
    """Answers each line of standard input with the seconds that one step takes."""
    import torch

    torch.set_num_threads(1)
    layers = [
        torch.nn.TransformerEncoderLayer(width, 2, 4 * width, 0, batch_first=True) for _ in range(6)
    ]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            loss = model(torch.randn(2, tokens, width, device=device)).square().mean()
            loss.backward()
            optimizer.step()
        loss.item()
        print((time.perf_counter() - start) / steps, flush=True)


def time_a_turn(worker):
    print(file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def measure(workload, device, rounds, data_directory):
    command = [sys.executable, __file__, "--worker", workload, "--device", device]
    rankmem = [
        os.environ.get("RANKMEM_EXECUTABLE", "rankmem"),
        "run",
        "--data-dir",
        data_directory,
        "--",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    workers = {
        name: subprocess.Popen([*prefix, *command], text=True, **pipes)
        for name, prefix in [("plain", []), ("control", []), ("rankmem", rankmem)]
    }
    seconds = {name: [] for name in workers}
    for _ in range(2 + rounds):
        for name in random.sample(list(workers), len(workers)):
            seconds[name].append(time_a_turn(workers[name]))
    for worker in workers.values():
        worker.communicate()

    def extra(name):
        ratios = [own / plain for own, plain in zip(seconds[name], seconds["plain"], strict=True)]
        return f"{statistics.median(ratios[2:]) - 1:+.1%}"  # the first two rounds warm up

    step_ms = 1000 * statistics.median(seconds["plain"])
    print(f"{workload:<16}{step_ms:>8.1f} ms{extra('rankmem'):>10}{extra('control'):>10}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        train(arguments.device, **WORKLOADS[arguments.worker])
        return
    print(f"{'workload':<16}{'plain step':>11}{'rankmem':>10}{'control':>10}")
    with tempfile.TemporaryDirectory() as data_directory:
        for workload in WORKLOADS:
            measure(workload, arguments.device, arguments.rounds, data_directory)


if __name__ == "__main__":
    main()
