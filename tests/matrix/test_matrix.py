"""The categories of a late step that was not traced, on every row of the matrix."""

import importlib.util

import pytest

from matrix.rows import ROWS, agreement, allocations_at_peak, record


def figures(steps):
    return [(step["peak_bytes"], step["at_peak"], step["at_end"]) for step in steps]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_categories_are_right_and_repeatable(workspace, row):
    complaints = record(workspace, row, "first")
    assert len(complaints) == (row.flag == "--late-start"), complaints

    for rank in range(row.ranks):
        steps = workspace.steps("first", rank)
        assert len(steps) == row.steps
        last = steps[-1]
        assert last["complete"]
        assert not last["traced"]
        report = workspace.report(rank)
        expected = report["expected"]
        assert {name: last["at_end"][name] for name in expected} == expected
        for name, size in report.get("at_least", {}).items():
            assert last["at_peak"][name] >= size
        assert last["at_peak"]["unknown"] <= 0.01 * last["peak_bytes"]

    # The second run has PyTorch's categorizer alongside, which must make no difference either.
    record(workspace, row, "second", *(["--oracle"] if row.holds_against_oracle else []))
    for rank in range(row.ranks):
        assert figures(workspace.steps("second", rank)) == figures(workspace.steps("first", rank))

    if row.holds_against_oracle:
        if importlib.util.find_spec("torch.profiler._memory_profiler") is None:
            pytest.skip("this torch has no MemoryProfile; run the matrix with torch 2.13")
        ours = allocations_at_peak(workspace, "first", last["step"])
        assert agreement(ours, workspace.report()["oracle"], row.faults) >= 0.99
