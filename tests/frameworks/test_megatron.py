"""Megatron-Core on simulated GPUs: its categories, a leak, and the advice in its terms."""

import pytest

from harness import TESTS, python
from matrix.parallel_checks import check_healthy, check_leak

PROGRAM = TESTS / "frameworks/programs/megatron_gpt.py"
SETUPS = {
    "data_parallel": (2, "--bf16"),
    "distributed_optimizer": (2, "--bf16 --distributed-optimizer"),
    "distributed_optimizer_in_fp32": (2, "--distributed-optimizer"),
    "sequence_parallel": (2, "--tensor-parallel=2 --sequence-parallel"),
    "two_stages": (2, "--stages=2 --bf16 --distributed-optimizer"),
}


def train(workspace, ranks, flags, run="test"):
    workspace.simulate(ranks)
    workspace.record(*python(PROGRAM, *flags.split(), ranks=ranks), run=run)


def savings(workspace, run="test"):
    return {each["kind"]: each for each in workspace.query("diagnose", run)["savings"]}


def fall_of_the_peak(workspace):
    before, after = (workspace.steps(run, 0, "cuda:0")[-1] for run in ("test", "fixed"))
    return before["peak_bytes"] - after["peak_bytes"]


@pytest.mark.parametrize(("ranks", "flags"), SETUPS.values(), ids=SETUPS)
def test_a_healthy_job(workspace, ranks, flags):
    train(workspace, ranks, flags)
    check_healthy(workspace, ranks)
    assert "duplicate_gradient_buckets" not in savings(workspace)
    if "--distributed-optimizer" in flags:
        assert "replicated_optimizer_state" not in savings(workspace)


def test_a_leak_is_found_on_its_rank_among_two_stages_of_two_replicas(workspace):
    train(workspace, 4, "--stages=2 --bf16 --distributed-optimizer --leak-on=3")
    check_leak(workspace, 3, "test")
    assert len(workspace.query("diagnose", "test")["problems"]) == 1


def test_recomputation_saves_what_is_predicted_and_is_not_advised_again(workspace):
    train(workspace, 1, "--bf16")
    saving = savings(workspace)["activation_checkpointing"]
    assert '`recompute_granularity="full"`' in saving["advice"]
    train(workspace, 1, "--bf16 --recompute", run="fixed")
    check_healthy(workspace, 1, "fixed")
    assert saving["bytes"] == pytest.approx(fall_of_the_peak(workspace), rel=0.1)
    assert "activation_checkpointing" not in savings(workspace, "fixed")


def test_the_distributed_optimizer_saves_what_is_predicted(workspace):
    train(workspace, 2, "--bf16 --steps=6")
    saving = savings(workspace)["replicated_optimizer_state"]
    assert "`use_distributed_optimizer=True`" in saving["advice"]
    train(workspace, 2, "--bf16 --steps=6 --distributed-optimizer", run="fixed")
    assert saving["bytes"] == pytest.approx(fall_of_the_peak(workspace), rel=0.1)
