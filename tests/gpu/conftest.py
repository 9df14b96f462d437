"""Each test here runs on simulated GPUs, and on real ones where the machine has any."""

import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def real_gpus():
    """How many there are. Another process asks, so that this one holds no context."""
    question = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    count = int(subprocess.run(question, check=True, capture_output=True, text=True).stdout)
    if count == 0:
        pytest.skip("there is no real GPU")
    return count


def provide_gpus(request, workspace):
    if request.param == "real":
        return request.getfixturevalue("real_gpus")
    workspace.simulate(2)
    return 2


@pytest.fixture(params=["simulated", "real"])
def gpus(request, workspace):
    """How many GPUs the commands that the workspace records will see."""
    return provide_gpus(request, workspace)


@pytest.fixture(params=["cpu", "simulated", "real"])
def devices(request, workspace):
    """One for each rank that there can be. On the CPU, a test leaves out the GPU's own figures."""
    if request.param == "cpu":
        return ["cpu", "cpu"]
    return [f"cuda:{index}" for index in range(provide_gpus(request, workspace))]


@pytest.fixture
def device(devices):
    return devices[0]
