"""Holds the simulator against eight memory snapshots from a real GPU.

They are in https://github.com/Wedsonlin/assignment2-systems (MIT licence), with the model that they
are of. This trains that model on a simulated GPU as the repository's profiling script does, and
compares the last step with each snapshot. It exits with 1 if a peak is not within its tolerance.
"""

import argparse
import contextlib
import os
import pickle
import sys
import tempfile
from pathlib import Path

from harness import ROOT, Workspace

MODEL_PACKAGES = ROOT / "build/validation"  # what the model imports; ./dev puts them there
RECORDED_TORCH = "2.11."
TOLERANCE = 0.006  # on another torch, whose workspaces for cuBLAS have other sizes
# The files' names do not say so, but these three have the bfloat16 tensors of autocast.
WITH_AUTOCAST = {("inference", 512), ("training", 512), ("training", 1024)}

PROGRAM = """
    import sys
    import rankmem, torch
    from cs336_basics.model import BasicsTransformerLM
    from cs336_basics.nn_utils import cross_entropy
    from cs336_basics.optimizer import AdamW
    from reporting import report

    length, trains = int(sys.argv[1]), sys.argv[2] == "training"
    WARM_UP, BATCH, WORDS = 5, 4, 10_000
    torch.nn.init.trunc_normal_ = lambda weight, **_: weight  # its values would not matter
    sizes = dict(d_model=1024, num_layers=24, num_heads=16, d_ff=4096)
    model = BasicsTransformerLM(vocab_size=WORDS, context_length=length, **sizes).cuda()
    optimizer = AdamW(model.parameters())

    def draw():
        return [torch.randint(WORDS, (n, BATCH, length), device="cuda") for n in (WARM_UP, 1)]

    inputs = draw()
    targets = draw() if trains else None
    with torch.inference_mode(not trains):
        for part, index in [*((0, index) for index in range(WARM_UP)), (1, 0)]:
            if part == 1:
                output = loss = None
                torch.cuda.memory._record_memory_history(context=None, max_entries=10**6)
            rankmem.step()
            with torch.autocast("cuda", torch.bfloat16, enabled=sys.argv[3] == "True"):
                if not trains:
                    model(inputs[part][index])
                    continue
                output = model(inputs[part][index])
                loss = cross_entropy(output, targets[part][index])
            loss.backward()
            optimizer.step()
            if part == 0:
                optimizer.zero_grad()
    rankmem.step()
    torch.cuda.memory._dump_snapshot("simulated.pickle")
    report(torch=torch.__version__)
"""


class PlainData(pickle.Unpickler):
    def find_class(self, module, name):
        raise pickle.UnpicklingError(f"a snapshot has no objects, but this has {module}.{name}")


def read(path):
    """A snapshot's allocations and frees, and what it reserves at its end."""
    with path.open("rb") as file:
        snapshot = PlainData(file).load()
    events = [
        (entry["action"], entry["size"])
        for entry in snapshot["device_traces"][0]
        if entry["action"] in ("alloc", "free_completed")
    ]
    return events, sum(segment["total_size"] for segment in snapshot["segments"])


def compare(workspace, repository, interpreter, length, kind):
    """Prints a row of the table, and returns whether the peak is within its tolerance."""
    real = repository / f"results/medium_{length}_{kind}_memory_snapshot.pickle"
    workspace.rankmem("import", real, "--run=real")
    real_peak = max(step["peak_bytes"] for step in workspace.query("steps", "real")["steps"])

    # The snapshots do not name their GPU. The largest reserves nearly all of a 3090.
    workspace.simulate(1, "--gpu=RTX-3090", "--gpu-memory=32GiB")
    path = [workspace.environment["PYTHONPATH"], str(repository / "cs336-basics")]
    variables = {"PYTHONPATH": os.pathsep.join([*path, str(MODEL_PACKAGES)])}
    script = workspace.script(PROGRAM)
    workspace.record(
        interpreter, script, length, kind, (kind, length) in WITH_AUTOCAST, env=variables
    )
    peak = workspace.steps(device="cuda:0")[-1]["peak_bytes"]

    real_events, real_reserved = read(real)
    events, reserved = read(workspace.folder / "simulated.pickle")
    version = workspace.report()["torch"]
    print(
        f"| {version} | {kind} | {length} | {real_peak:,} | {peak - real_peak:+,} "
        f"({peak / real_peak - 1:+.2%}) | {reserved / real_reserved - 1:+.2%} "
        f"| {'equal' if events == real_events else 'other'} |",
        flush=True,
    )
    tolerance = 0 if version.startswith(RECORDED_TORCH) else TOLERANCE
    return abs(peak - real_peak) <= tolerance * real_peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path, help="a checkout of it")
    parser.add_argument("--python", default=sys.executable, help="one with the torch to check")
    arguments = parser.parse_args()
    print("| torch | Step | Context | Real peak | Simulated peak | Reserved | Events |")
    passed = []
    for kind in ("inference", "training"):
        for length in (128, 256, 512, 1024):
            with (
                tempfile.TemporaryDirectory() as folder,
                contextlib.closing(Workspace(Path(folder))) as workspace,
            ):
                place = (arguments.repository.resolve(), arguments.python)
                passed.append(compare(workspace, *place, length, kind))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
