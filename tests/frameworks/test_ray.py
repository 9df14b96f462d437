"""Ray Train starts its ranks as actors, and ends them without letting Python exit."""

import os

import pytest

from harness import TESTS, python
from matrix.parallel_checks import check_healthy

PROGRAM = TESTS / "frameworks/programs/ray_train.py"
FITS = ["alone", "kill", "leak", "healthy"]
ABRUPT = "without"  # as in `stopped without exiting normally` and `exited without cleaning up`

pytestmark = pytest.mark.timeout(900)


def keep_ray_on_loopback(workspace):
    """Even with its statistics off, Ray asks the metadata servers of three clouds where it runs,
    unless the home folder has a cluster's configuration.
    """
    (workspace.folder / "ray_bootstrap_config.yaml").write_text("{}")
    workspace.environment |= {
        "HOME": str(workspace.folder),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this chooses loopback
        "TPU_VISIBLE_CHIPS": "",
        "RAY_worker_niceness": "0",  # or a busy machine starves the workers
    }


@pytest.fixture(scope="module")
def job(shared_workspace):
    keep_ray_on_loopback(shared_workspace)
    shared_workspace.record(*python(PROGRAM, *FITS))
    return shared_workspace


def ask(job, command, fit):
    return job.rankmem(command, "test", "--attempt", FITS.index(fit)).stdout


def problems(job, fit):
    found = job.query("diagnose", "test", "--attempt", FITS.index(fit))["problems"]
    return [(each["kind"], each["ranks"]) for each in found]


def test_each_fit_is_an_attempt_and_rays_own_processes_are_no_ranks(job):
    (run,) = job.query("runs")["runs"]
    assert (run["attempt"], run["ranks"]) == (len(FITS) - 1, 2)


def test_the_categories_are_right(job):
    check_healthy(job, 2)


@pytest.mark.parametrize("fit", ["alone", "leak", "healthy"])
def test_the_ranks_of_a_fit_that_succeeds_end_in_order(job, fit):
    assert ABRUPT not in ask(job, "compare", fit)
    assert problems(job, fit) == ([("leak", [1])] if fit == "leak" else [])


def test_a_worker_that_is_killed_in_training_is_reported(job):
    assert ABRUPT in ask(job, "compare", "kill")
    assert problems(job, "kill") == [("killed", [1])]
