import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def gpus():
    """How many there are. Another process asks, so that this one holds no context."""
    question = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    count = int(subprocess.run(question, check=True, capture_output=True, text=True).stdout)
    if count == 0:
        pytest.skip("there is no GPU")
    return count


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    """On the CPU, a test rehearses all but the GPU's own figures."""
    if request.param != "cpu":
        request.getfixturevalue("gpus")
    return request.param
