"""An output that shows `autograd_detail` or `unknown` also says what it means."""

import re

import pytest

import forked
from harness import TESTS, python

EXPLANATIONS = {
    "autograd_detail": "autograd_detail: intermediate results of backward",
    "unknown": "unknown: memory that fits no other category",
}


@pytest.fixture(scope="module")
def recorded(shared_workspace):
    """Rank 1 of `uneven` leaks plain tensors, which are `unknown`."""
    forked.record(shared_workspace, TESTS / "programs/uneven.py", run="uneven", ranks=2)
    script = shared_workspace.script("""
        import rankmem, torch
        kept = torch.empty(2**20, dtype=torch.uint8)
        rankmem.step()
    """)
    shared_workspace.record(*python(script), run="small")
    return shared_workspace


@pytest.mark.parametrize(
    "arguments",
    [
        "compare uneven",
        "diff small uneven",
        "peak uneven",
        "peak uneven --by module",
        "steps uneven",
        "top uneven",
        "tree uneven",
        "usage uneven",
    ],
)
def test_a_category_is_explained_once_if_it_is_shown_and_else_not(recorded, arguments):
    lines = recorded.rankmem(*arguments.split()).stdout.splitlines()
    answer = "\n".join(line for line in lines if not line.startswith(tuple(EXPLANATIONS.values())))
    assert re.search(r"\bunknown\b", answer)
    for category, explanation in EXPLANATIONS.items():
        shown = bool(re.search(rf"\b{category}\b", answer))
        assert sum(line.startswith(explanation) for line in lines) == shown, category


def test_json_has_no_explanations_and_a_report_has_both(recorded):
    answer = recorded.rankmem("peak", "uneven", "--json").stdout
    report = recorded.rankmem("report", "uneven", "--output", "-").stdout
    for explanation in EXPLANATIONS.values():
        assert explanation not in answer
        assert report.count(explanation) == 1
