"""The categories of a late step that was not traced, on every row of the matrix."""

import importlib.util
import multiprocessing

import pytest

from harness import TESTS
from matrix.rows import HERE, ROWS, agreement, allocations_at_peak, record


def assert_same_figures(first, second, staging_bytes):
    for ours, theirs in zip(first, second, strict=True):
        assert abs(ours["peak_bytes"] - theirs["peak_bytes"]) <= staging_bytes
        if staging_bytes:
            del ours["at_end"]["communication"], theirs["at_end"]["communication"]
        else:
            assert ours["at_peak"] == theirs["at_peak"]
        assert ours["at_end"] == theirs["at_end"]


def record_again(workspace, row, monkeypatch):
    """With PyTorch's categorizer alongside, and mostly through `start()`: neither may matter."""
    flags = ["--oracle"] if row.holds_against_oracle else []
    # Without an optimizer a process becomes a rank late, so `start()` would trace more of step 0.
    if row.flag or row.is_framework or row.name in ("bare_tensors", "inference_only"):
        record(workspace, row, "second", *flags)
        return
    for folder in (HERE, TESTS / "programs"):
        monkeypatch.syspath_prepend(folder)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo", "torch.distributed.fsdp"])
    train = importlib.import_module("train").train_forked
    place = (row.ranks, workspace.serve().address, str(workspace.folder))
    ranks = [
        context.Process(target=train, args=(row.name, flags, rank, *place), daemon=True)
        for rank in range(row.ranks)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0


def check_categories(workspace, row, devices):
    """Returns the number of the last step."""
    for rank in range(row.ranks):
        steps = workspace.steps("first", rank, devices[rank])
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

    assert workspace.query("diagnose", "first")["problems"] == []
    return last["step"]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_categories_are_right_on_simulated_gpus(workspace, row):
    workspace.simulate(row.ranks)
    complaints = record(workspace, row, "first", device="cuda")
    assert "simulated GPU" in complaints.pop(0)
    assert len(complaints) == (row.flag == "--late-start"), complaints
    check_categories(workspace, row, ["cuda:0", "cuda:1"])


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_categories_are_right_and_repeatable(workspace, row, monkeypatch):
    complaints = record(workspace, row, "first")
    assert len(complaints) == (row.flag == "--late-start"), complaints
    last_step = check_categories(workspace, row, ["cpu", "cpu"])

    record_again(workspace, row, monkeypatch)
    for rank in range(row.ranks):
        runs = (workspace.steps(run, rank) for run in ("first", "second"))
        assert_same_figures(*runs, row.staging_bytes)

    if row.holds_against_oracle:
        if importlib.util.find_spec("torch.profiler._memory_profiler") is None:
            pytest.skip("this torch has no MemoryProfile; run the matrix with torch 2.13")
        ours = allocations_at_peak(workspace, "first", last_step)
        assert agreement(ours, workspace.report()["oracle"], row.faults) >= 0.99
