"""TRL, PEFT and Accelerate, on two ranks on the CPU."""

from pathlib import Path

import pytest

from harness import python
from matrix.parallel_checks import STEPS, check_healthy, check_leak

PROGRAM = Path(__file__).parent / "programs/hugging_face.py"


def parts_by(workspace, grouping, *flags):
    peak = workspace.query("peak", "test", "--rank", 0, "--by", grouping, *flags)
    return {part["name"]: part for part in peak[f"{grouping}s"]}


@pytest.mark.parametrize("method", ["sft", "lora", "dpo", "grpo", "accelerate"])
def test_a_healthy_job_and_a_leak(workspace, method):
    workspace.record(*python(PROGRAM, method, ranks=2))
    check_healthy(workspace, 2)

    models = parts_by(workspace, "model", "--step", STEPS - 1)
    weights = {name: model["categories"]["parameter"] for name, model in models.items() if name}
    names = ["main model", "ref_model"] if method in ("dpo", "grpo") else ["main model"]
    assert weights == dict.fromkeys(names, workspace.report()["weights"])
    activities = workspace.steps()[-1]["activity_peaks"]
    assert activities["evaluation"] == 0
    assert (activities["generation"] > 0) == (method == "grpo")
    if method == "grpo":
        cache = parts_by(workspace, "tag", "--activity", "generation")["KV cache"]
        assert cache["bytes"] == pytest.approx(workspace.report()["kv_cache"], rel=0.3)

    workspace.record(*python(PROGRAM, method, "--leak-on=1", ranks=2), run="leak")
    check_leak(workspace, 1)
