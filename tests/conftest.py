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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keeps the tests that share a run on one of xdist's workers."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            if "shared_workspace" in item.fixturenames:
                item.add_marker(pytest.mark.xdist_group(item.path.name))
