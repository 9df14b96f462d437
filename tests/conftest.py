import contextlib

import pytest

from harness import Workspace


@pytest.fixture
def workspace(tmp_path):
    with contextlib.closing(Workspace(tmp_path)) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory):
    """For a module whose tests all look at the same costly run."""
    with contextlib.closing(Workspace(tmp_path_factory.mktemp("shared"))) as workspace:
        yield workspace
