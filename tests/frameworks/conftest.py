"""The tests here need the packages that `./dev frameworks` installs into build/frameworks."""

import os
import sys

import pytest

from harness import ROOT

PACKAGES = ROOT / "build/frameworks/site-packages"
sys.path.insert(0, str(PACKAGES))


def with_frameworks(workspace):
    if not PACKAGES.exists():
        pytest.fail("the frameworks are not installed; run these tests with ./dev frameworks")
    workspace.environment["PYTHONPATH"] += f"{os.pathsep}{PACKAGES}"
    workspace.environment["HF_HUB_OFFLINE"] = "1"
    return workspace


@pytest.fixture
def workspace(workspace):
    return with_frameworks(workspace)


@pytest.fixture(scope="module")
def shared_workspace(shared_workspace):
    return with_frameworks(shared_workspace)
