"""torchtitan on simulated GPUs: its categories, a leak, and the advice in its terms."""

import pytest

from harness import TESTS, python
from matrix.parallel_checks import check_healthy, check_leak

PROGRAM = TESTS / "frameworks/programs/torchtitan_llama.py"
SETUPS = {
    "fsdp2": "",
    "fsdp2_with_cuda_graphs": "--cuda-graphs",
    "tensor_parallel": "--tensor-parallel=2",
    "two_stages": "--stages=2",
}


def train(workspace, ranks, flags, run="test"):
    workspace.simulate(ranks, "--gpu", "A100-80")
    workspace.record(*python(PROGRAM, *flags.split(), ranks=ranks), run=run)


def savings(workspace, run="test"):
    return {each["kind"]: each for each in workspace.query("diagnose", run)["savings"]}


@pytest.mark.parametrize("flags", SETUPS.values(), ids=SETUPS)
def test_a_healthy_job(workspace, flags):
    train(workspace, 2, flags)
    check_healthy(workspace, 2)
    assert set(savings(workspace)) <= {"activation_checkpointing"}


def test_a_leak_is_found_on_its_rank(workspace):
    train(workspace, 2, "--leak-on=1")
    check_leak(workspace, 1, "test")


@pytest.mark.parametrize("policy", ["none", "default"])
def test_rematerialisation_saves_what_is_predicted_and_is_not_advised_again(workspace, policy):
    train(workspace, 1, f"--remat={policy}")
    saving = savings(workspace)["activation_checkpointing"]
    assert "`activation_remat=FullActivationRematConfig()`" in saving["advice"]
    train(workspace, 1, "--remat=full", run="fixed")
    before, after = (
        workspace.steps(run, 0, "cuda:0")[-1]["peak_bytes"] for run in ("test", "fixed")
    )
    assert saving["bytes"] == pytest.approx(before - after, rel=0.1)
    assert "activation_checkpointing" not in savings(workspace, "fixed")
