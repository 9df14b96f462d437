import re

import pytest

import forked
from harness import MIB, line_of, python

SCRIPT = """
    import sys
    import rankmem, torch

    model = torch.nn.ModuleDict({"head": torch.nn.Linear(1024, int(sys.argv[1]), bias=False)})
    same = torch.empty(16 * 2**20, dtype=torch.uint8)
    cache = torch.empty(int(sys.argv[2]) * 2**20, dtype=torch.uint8)
    rankmem.step()
"""


@pytest.fixture(scope="module")
def runs(shared_workspace):
    """Peaks of 20 and 21 MiB from two checkouts: the weights grow by 2, the cache shrinks by 1."""
    for run, rows, cache in [("old", 256, 3), ("new", 768, 2)]:
        (shared_workspace.folder / run).mkdir()
        script = shared_workspace.script(SCRIPT, f"{run}/train.py")
        shared_workspace.record(*python(script, str(rows), str(cache)), run=run)
    return shared_workspace


def test_the_change_is_split_by_category_module_and_line(runs):
    diff = runs.query("diff", "old", "new")
    script = runs.folder / "new/train.py"

    def changes(field):
        return [(row["name"], row["line"], row["change_bytes"] / MIB) for row in diff[field]]

    assert diff["change_bytes"] == MIB
    assert changes("categories") == [("parameter", 0, 2), ("unknown", 0, -1)]
    assert changes("modules") == [("head", 0, 2), ("", 0, -1)]
    assert changes("lines") == [
        (str(script), line_of(script, "model ="), 2),
        (str(script), line_of(script, "cache ="), -1),
    ]


@pytest.mark.parametrize(
    ("limit", "status"),
    [("5%", 0), ("4.9%", 1), ("1MiB", 0), ("1 MB", 1), ("0", 1), ("5", 2), ("-1%", 2)],
)
def test_growth_above_the_limit_fails(runs, limit, status):
    result = runs.rankmem("diff", "old", "new", f"--fail-above={limit}", status=status)
    assert ("grown by 1.0 MiB (5.0%)" in result.stdout) == (status != 2)


def test_shrinking_never_fails(runs):
    assert "shrunk by 1.0 MiB" in runs.rankmem("diff", "new", "old", "--fail-above", "0%").stdout


TRAINING = """
    import sys
    import torch
    {comment}
    torch.empty(8 * 2**20, dtype=torch.uint8)
    model = torch.nn.Linear(256, 256, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        model(torch.ones(1, 256)).sum().backward()
        scratch = torch.empty(int(sys.argv[1]) * 2**20, dtype=torch.uint8)
        model(torch.ones(1, 256)).sum().backward()
        del scratch
        optimizer.step()
"""


@pytest.fixture(scope="module")
def hidden_growth(shared_workspace):
    """Two attempts with 8 MiB in set-up. In the second, training has 1 MiB more, a line lower."""
    for comment, scratch_mib in [("", 2), ("\n    # A new line.", 3)]:
        script = shared_workspace.script(TRAINING.format(comment=comment))
        forked.record(shared_workspace, script, scratch_mib, run="job")
    return shared_workspace


ATTEMPTS = ("job", "job", "--attempt", 0)


def test_every_activity_is_shown_and_only_per_activity_gates_on_it(hidden_growth):
    diff = hidden_growth.query("diff", *ATTEMPTS)
    changes = {row["name"]: row["change_bytes"] for row in diff["activities"]}
    assert (diff["change_bytes"], changes) == (0, {"setup": 0, "training": MIB})
    text = hidden_growth.rankmem("diff", *ATTEMPTS, "--fail-above=5%").stdout
    assert re.search(r"\+1.0 MiB .* training\n", text)

    hidden_growth.rankmem("diff", *ATTEMPTS, "--fail-above=1MiB", "--per-activity")
    result = hidden_growth.rankmem("diff", *ATTEMPTS, "--fail-above=5%", "--per-activity", status=1)
    assert "the peak of training has grown by 1.0 MiB" in result.stderr
    line = line_of(hidden_growth.folder / "train.py", "scratch =")
    assert f"train.py:{line - 1} (line {line} in B)" in result.stdout


def test_a_line_that_has_moved_is_listed_only_if_its_memory_has_changed(hidden_growth):
    assert hidden_growth.query("diff", *ATTEMPTS)["lines"] == []
    (row,) = hidden_growth.query("diff", *ATTEMPTS, "--activity", "training")["lines"]
    line = line_of(hidden_growth.folder / "train.py", "scratch =")
    assert (row["line"], row["other_line"], row["change_bytes"]) == (line - 1, line, MIB)
