"""The category matrix checks the same of each of its set-ups."""

import pytest

import forked
from harness import TESTS

PROGRAM = TESTS / "programs/healthy.py"


@pytest.mark.parametrize(
    "habit",
    [
        "warm_up_growth",
        "lengths_that_keep_rising",
        "cache_of_the_latest",
        "cache_by_length",
        "uniform_lengths",
        "log_normal_lengths",
        "regular_evaluation",
        "sums_that_are_reset",
        "detached_losses_and_collected_cycles",
        "loader_workers",
    ],
)
def test_a_healthy_job_has_no_problem(workspace, habit):
    forked.record(workspace, PROGRAM, habit, ranks=2)
    diagnosis = workspace.query("diagnose", "test")
    assert (diagnosis["steps"], diagnosis["problems"]) == (40, [])


def test_a_threshold_can_be_set_by_flag_or_variable_and_a_wrong_one_is_named(workspace):
    forked.record(workspace, TESTS.parent / "examples/incidents/kept_outputs.py", ranks=2)

    def finds_the_leak(*flags, env=None):
        return "Problem: leak" in workspace.rankmem("diagnose", "test", *flags, env=env).stdout

    assert finds_the_leak()
    assert not finds_the_leak("--threshold", "leak=0.5")
    assert not finds_the_leak(env={"RANKMEM_THRESHOLDS": "spike=1,growth_steps=50"})
    assert finds_the_leak("--threshold=leak=0.01", env={"RANKMEM_THRESHOLDS": "leak=0.5"})
    for wrong, words in [
        ("leek=1", "one of leak, "),
        ("leak=-1", "0 or more"),
        ("leak", "NAME=NUMBER"),
    ]:
        assert words in workspace.rankmem("diagnose", "test", "--threshold", wrong, status=2).stderr
