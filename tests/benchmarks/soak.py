"""Runs a million small steps, and shows the memory of the rank, its relay and the aggregator."""

import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import megabytes
from harness import Workspace, processes_with, python, wait_for

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
STAGES = 10

# Each step has an annotation, modules and a piece of code that no other step has.
SCRIPT = """
    import sys
    import rankmem, torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.ReLU(), nn.Tanh()])
            self.recent = {}  # keeps the new modules' addresses changing

        def forward(self, x, step):
            for layer in self.layers[:1]:  # a slice is a new module
                x = layer(x)
            activation = self.recent[hash(str(step)) % 1000] = nn.Sigmoid()
            x = eval(compile("activation(x)", f"<generated {step}>", "eval"))
            return nn.BCELoss()(x, torch.zeros_like(x))

    rankmem.start(sys.argv[1], sys.argv[2])
    model, step = Model(), 0
    for line in sys.stdin:
        for step in range(step, int(line)):
            with torch.profiler.record_function(f"step {step}"):
                model(torch.zeros(1 + step % 1000), step)
            rankmem.step()
        step += 1
"""


def soak(workspace):
    name = workspace.folder.name
    aggregator = workspace.serve("--max-size", "200MB")
    rank = workspace.start(*python(workspace.script(SCRIPT), aggregator.address, name))
    print(f"{'steps':>9}{'rank':>10}{'relay':>10}{'aggregator':>12}{'store':>10}{'lost':>6}")
    for steps in range(STEPS // STAGES, STEPS + 1, STEPS // STAGES):
        print(steps, file=rank.stdin, flush=True)
        (run,) = wait_for(
            lambda wanted=steps: [
                r for r in workspace.query("runs")["runs"] if r["steps"] >= wanted
            ],
            600,
        )
        (relay,) = processes_with(f"--run={name}")
        sizes = [megabytes(pid) for pid in (rank.pid, relay.name, aggregator.process.pid)]
        sizes.append(sum(file.stat().st_size for file in workspace.data.iterdir()) / 1e6)
        print(
            "{:>9}{:>7.1f} MB{:>7.1f} MB{:>9.1f} MB{:>7.0f} MB{:>6}".format(
                steps, *sizes, run["lost_events"]
            ),
            flush=True,
        )
    rank.communicate()


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Workspace(Path(folder))) as workspace,
    ):
        soak(workspace)
