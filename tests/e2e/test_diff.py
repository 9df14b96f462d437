import pytest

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
