"""The rows of the matrix, and how one is measured. Run this file to print the docs' table."""

import collections
import contextlib
import dataclasses
import pickle
import sys
import tempfile
from pathlib import Path

from harness import Workspace, python

HERE = Path(__file__).parent
ROLES = ("parameter", "gradient", "optimizer_state", "buffer")


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    setup: str = ""
    ranks: int = 1
    flag: str = ""
    # What the oracle calls each of our categories where it is known to be wrong.
    faults: tuple[tuple[str, str], ...] = ()
    eager: bool = True
    # gloo lets go of a collective's tensors on a thread of its own, sooner or later.
    staging_bytes: int = 0

    @property
    def is_framework(self):
        return self.name in ("trainer", "lightning")

    @property
    def steps(self):
        return 14 if self.flag == "--late-start" else 16

    @property
    def holds_against_oracle(self):
        return self.eager and self.ranks == 1 and not self.is_framework

    def command(self, *flags):
        script = HERE / ("frameworks.py" if self.is_framework else "train.py")
        ranks = self.ranks if self.ranks > 1 and not self.flag else None
        return python(script, self.setup or self.name, self.flag, *flags, ranks=ranks)


RECOMPUTATION = (("activation", "autograd_detail"), ("activation", "temporary"))
NESTED_BACKWARD = (("autograd_detail", "temporary"), ("autograd_detail", "gradient"))

ROWS = [
    Row("gpt2"),
    Row("resnet18", faults=(("buffer", "input"),)),
    Row("lstm_on_packed_sequences"),
    Row("tied_weights"),
    Row("frozen_with_adapters"),
    Row("sparse_embeddings", faults=(("gradient", "autograd_detail"), ("gradient", "input"))),
    Row("from_pretrained"),
    Row("bare_tensors"),
    Row("sgd"),
    Row("adam_for_loop"),
    Row("adam_foreach"),
    Row("adam_fused"),
    Row("gradients_zeroed"),
    Row("two_optimizers"),
    Row("optimizer_in_backward"),
    Row("closure"),
    Row("autocast"),
    Row("checkpoint_reentrant", faults=RECOMPUTATION + NESTED_BACKWARD),
    Row("checkpoint_non_reentrant", faults=RECOMPUTATION),
    Row("compile_aot_eager", eager=False),
    Row("compile_inductor", eager=False),
    Row("compiled_optimizer", eager=False),
    Row("evaluation_between_steps"),
    Row("inference_only"),
    Row("prefetch_thread"),
    Row("late_start", "adam_fused", flag="--late-start"),
    Row("ddp", ranks=2),
    Row("ddp_bucket_view", ranks=2),
    Row("ddp_accumulation", ranks=2),
    Row("zero_redundancy", ranks=2),
    Row("fsdp2", ranks=2, staging_bytes=2 * 132_864),
    Row("mp_spawn", "ddp", ranks=2, flag="--spawn"),
    Row("trainer"),
    Row("lightning"),
]


def record(workspace, row, run, *flags, device="cpu"):
    """Returns the lines in which rankmem complained."""
    command = row.command(*flags)
    if row.flag == "--late-start":
        command = workspace.without_injection(*command)
    stderr = workspace.record(*command, run=run, env={"MATRIX_DEVICE": device}).stderr
    return [line for line in stderr.splitlines() if line.startswith("rankmem: ")][:-1]


def allocations_at_peak(workspace, run, step):
    """The size and category of each, by way of an exported snapshot."""
    path = workspace.folder / "snapshot.pickle"
    workspace.rankmem(
        "export", run, "--rank", 0, "--step", step, "--format", "snapshot", "--output", path
    )
    live, level, peak, at_peak = {}, 0, 0, []
    for entry in pickle.loads(path.read_bytes())["device_traces"][0]:
        if entry["action"] == "free_completed":
            level -= live.pop(entry["addr"])[0]
        elif entry["action"] == "alloc":
            live[entry["addr"]] = (entry["size"], entry["category"])
            level += entry["size"]
            if level > peak:
                peak, at_peak = level, list(live.values())
    return at_peak


def disagreements(ours, oracle, faults=()):
    """The allocations that the oracle names, and that have no match in size and name among ours."""
    ours = collections.Counter(ours)
    theirs = collections.Counter((size, name) for size, name in oracle if name != "unknown")
    ours, theirs = ours - theirs, theirs - ours
    for right, wrong in faults:
        theirs -= collections.Counter(
            {(size, wrong): n for (size, name), n in ours.items() if name == right}
        )
    return list(theirs.elements())


def agreement(ours, oracle, faults=()):
    named = sum(size for size, name in oracle if name != "unknown")
    return 1 - sum(size for size, _ in disagreements(ours, oracle, faults)) / named


def describe(workspace, row):
    record(workspace, row, "test", "--oracle")
    step, report = workspace.steps()[-1], workspace.report()
    peak = step["at_peak"]
    cells = [f"`{row.name}`", *(f"{peak[name] / 1024:,.0f}" for name in (*ROLES[:3], "activation"))]
    cells.append(f"{peak['unknown'] / step['peak_bytes']:.1%}")
    if "oracle" not in report:
        return [
            *cells,
            f"fails: {report['oracle_failure']}" if "oracle_failure" in report else "not run",
            *[""] * 5,
        ]
    totals = collections.Counter()
    for size, name in report["oracle"]:
        totals[name] += size
    cells += [f"{totals[name] / 1024:,.0f}" for name in (*ROLES[:3], "activation")]
    cells.append(f"{totals['unknown'] / totals.total():.1%}")
    ours = allocations_at_peak(workspace, "test", step["step"])
    shares = {f"{agreement(ours, report['oracle'], faults):.1%}": 0 for faults in ((), row.faults)}
    return [*cells, " / ".join(shares)]


if __name__ == "__main__":
    for row in ROWS:
        if row.name in sys.argv or len(sys.argv) == 1:
            with (
                tempfile.TemporaryDirectory() as folder,
                contextlib.closing(Workspace(Path(folder))) as workspace,
            ):
                print("|", " | ".join(describe(workspace, row)), "|", flush=True)
