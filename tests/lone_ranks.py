"""Runs one process as a rank of a larger job, with the variables that `rankmem plan` gives it."""

import json

import pytest

from harness import python

GPUS_PER_HOST = 8


def run_alone(workspace, *arguments, world, rank=0, flags=(), status=0, env=None):
    """Returns the rank's report, with the name of its `run` and its `stderr`.

    The ranks that a workspace runs one after another belong to one plan.
    """
    folder = workspace.folder / "plan"
    folder.mkdir(exist_ok=True)
    gpus = min(world, GPUS_PER_HOST)
    variables = {
        "RANKMEM_PLAN_FOLDER": folder,
        "RANK": rank,
        "WORLD_SIZE": world,
        "LOCAL_RANK": rank % gpus,
        "LOCAL_WORLD_SIZE": gpus,
        "GROUP_RANK": rank // gpus,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 29500,
    } | (env or {})
    settings = (f"{name}={value}" for name, value in variables.items())
    workspace.simulate(gpus, *flags)
    run = f"alone-{rank}"
    result = workspace.record("env", *settings, *python(*arguments), run=run, status=status)
    report = json.loads((folder / f"rank-{rank}.json").read_text())
    return report | {"run": run, "stderr": result.stderr}


def peak_of(workspace, run, rank, world):
    steps = workspace.steps(run, rank, f"cuda:{rank % min(world, GPUS_PER_HOST)}")
    return max(step["peak_bytes"] for step in steps)


def check_against_peers(workspace, *arguments, world, stages=(0,), flags=()):
    """Checks that each stage's rank is found, and has the same peak alone as among its peers.

    Returns the ranks' reports.
    """
    workspace.simulate(world, *flags)
    workspace.record(*python(*arguments, ranks=world), run="together")
    reports = []
    for rank in stages:
        report = run_alone(workspace, *arguments, world=world, rank=rank, flags=flags)
        assert report["outcome"] == "settled", report
        together = peak_of(workspace, "together", rank, world)
        alone = peak_of(workspace, report["run"], rank, world)
        print(f"rank {rank}: {alone} bytes alone, and {together} among its peers")
        assert alone == pytest.approx(together, rel=0.001)
        reports.append(report)
    assert reports[0]["stages_known"]
    assert reports[0]["ranks_to_plan"] == list(stages[1:])
    return reports
