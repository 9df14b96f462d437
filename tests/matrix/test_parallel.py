"""torch's own ways to split a model: their categories, and a leak on one of their ranks."""

import pytest

import forked
from harness import python
from matrix.parallel_checks import check_healthy, check_leak
from matrix.rows import HERE

PROGRAM = HERE / "parallel_setups.py"
RANKS_ON_THE_CPU = {
    "fsdp1": 2,
    "fsdp1_original_parameters": 2,
    "hsdp": 4,
    "tensor_parallel": 2,
    "sequence_parallel": 2,
    "fsdp2_with_tensor_parallel": 4,
    "pipeline": 2,
}


@pytest.mark.parametrize(("setup", "ranks"), RANKS_ON_THE_CPU.items())
def test_on_the_cpu(workspace, setup, ranks):
    forked.record(workspace, PROGRAM, setup, ranks=ranks)
    check_healthy(workspace, ranks)
    forked.record(workspace, PROGRAM, setup, "--leak-on=1", run="leak", ranks=ranks)
    check_leak(workspace, 1)


@pytest.mark.parametrize("setup", ["fsdp1", "sequence_parallel", "pipeline"])
def test_on_simulated_gpus(workspace, setup):
    workspace.simulate(2)
    workspace.environment["MATRIX_DEVICE"] = "cuda"
    workspace.record(*python(PROGRAM, setup, ranks=2))
    check_healthy(workspace, 2)
