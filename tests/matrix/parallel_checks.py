"""What must hold for every framework, however it splits the model.

Each rank of the program passes these to `reporting.report`:

- `expected`: bytes by category at the end of a step, on its device.
- `late_bytes`: how much more there may be, because frees on other streams have yet to complete.
- `expected_on_cpu`: the same for what it offloads, if anything.
- `layers`: for some categories, the bytes that each module has at the peak.
- `at_peak`: for some categories, the least and the most bytes at the peak.
"""

import collections

STEPS = 16
LEAK_BYTES = 2**20  # in each step, on the rank that the program's --leak-on names


def device_of(workspace, rank):
    return f"cuda:{rank}" if workspace.run_flags else "cpu"


def layers_at_peak(workspace, run, rank, step):
    place = ("--rank", rank, "--step", step, "--device", device_of(workspace, rank))
    layers = collections.defaultdict(dict)
    for module in workspace.query("peak", run, *place, "--by", "module")["modules"]:
        for category, size in module["categories"].items():
            if size:
                layers[category][str(module["name"])] = size
    return layers


def check_rank(workspace, run, rank, steps):
    report = workspace.report(rank)
    finished = workspace.steps(run, rank, device_of(workspace, rank))
    assert finished[-1]["step"] == steps - 1
    last = finished[-1]
    assert last["complete"]
    assert not last["traced"]
    for name, size in report["expected"].items():
        assert size <= last["at_end"][name] <= size + report.get("late_bytes", {}).get(name, 0), (
            name
        )
    offloaded, on_cpu = report.get("expected_on_cpu", {}), workspace.steps(run, rank)[-1]
    assert {name: on_cpu["at_end"][name] for name in offloaded} == offloaded
    for name, (least, most) in report.get("at_peak", {}).items():
        assert least <= last["at_peak"][name] <= most, name
    assert last["at_peak"]["unknown"] <= 0.02 * last["peak_bytes"]
    assert min(last["phase_peaks"][name] for name in ("forward", "backward")) > 0
    assert last["activity_peaks"]["training"] > 0
    layers = layers_at_peak(workspace, run, rank, last["step"])
    for category, expected in report.get("layers", {}).items():
        assert layers[category] == expected, category


def print_row(step):
    """Prints the figures of docs/matrix.md, which pytest shows with -rP."""
    names = ("parameter", "gradient", "optimizer_state", "activation", "communication")
    cells = [f"{step['at_peak'][name] / 1024:,.0f}" for name in names]
    print("|", " | ".join(cells), f"| {step['at_peak']['unknown'] / step['peak_bytes']:.1%} |")


def check_healthy(workspace, ranks, run="test", steps=STEPS):
    for rank in range(ranks):
        check_rank(workspace, run, rank, steps)
    print_row(workspace.steps(run, 0, device_of(workspace, 0))[-1])
    diagnosis = workspace.query("diagnose", run)
    assert diagnosis["problems"] == []
    assert "idle_memory" not in [saving["kind"] for saving in diagnosis["savings"]]


def check_leak(workspace, rank, run="leak"):
    (leak,) = (p for p in workspace.query("diagnose", run)["problems"] if p["kind"] == "leak")
    assert (leak["ranks"], leak["bytes_per_step"]) == ([rank], LEAK_BYTES)
