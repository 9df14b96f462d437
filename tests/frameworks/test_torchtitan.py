"""torchtitan on simulated GPUs: its categories, a leak, and the advice in its terms."""

import pytest

from harness import TESTS, python
from matrix.parallel_checks import check_healthy, check_leak

PROGRAM = TESTS / "frameworks/programs/torchtitan_llama.py"
SETUPS = {
    "fsdp2": "",
    "fsdp2_with_cuda_graphs": "--cuda-graphs",
    "tensor_parallel": "--tensor-parallel=2",
    "tensor_parallel_with_cuda_graphs": "--tensor-parallel=2 --cuda-graphs",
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
    assert set(savings(workspace)) <= {"activation_checkpointing", "large_microbatch"}


def test_a_leak_is_found_on_its_rank(workspace):
    train(workspace, 2, "--leak-on=1")
    check_leak(workspace, 1, "test")


def test_full_rematerialisation_is_advised_until_it_is_on(workspace):
    predicted, peaks = {}, {}
    for policy in ("none", "default", "full"):
        train(workspace, 1, f"--remat={policy} --steps=6", run=policy)
        peaks[policy] = workspace.steps(policy, 0, "cuda:0")[-1]["peak_bytes"]
        if saving := savings(workspace, policy).get("activation_checkpointing"):
            assert "`activation_remat=FullActivationRematConfig()`" in saving["advice"]
            predicted[policy] = saving["bytes"]
    assert list(predicted) == ["none", "default"]
    assert predicted["none"] == pytest.approx(peaks["none"] - peaks["full"], rel=0.1)
    # From a policy that recomputes some tensors, the prediction is a lower bound.
    assert predicted["default"] <= peaks["default"] - peaks["full"]
