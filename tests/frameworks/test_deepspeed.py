"""DeepSpeed's ZeRO, on simulated GPUs and on the CPU."""

from pathlib import Path

import pytest

from harness import python
from matrix.parallel_checks import check_healthy, check_leak

PROGRAM = Path(__file__).parent / "programs/deepspeed_zero.py"


@pytest.mark.parametrize(
    "flags", ["1 --bf16", "2 --bf16", "2 --bf16 --offload", "3 --bf16", "3 --bf16 --offload"]
)
def test_on_simulated_gpus(workspace, flags):
    workspace.simulate(2)
    workspace.record(*python(PROGRAM, *flags.split(), ranks=2))
    check_healthy(workspace, 2)


@pytest.mark.parametrize("stage", "123")
def test_on_the_cpu(workspace, stage):
    workspace.environment["DS_ACCELERATOR"] = "cpu"
    workspace.record(*python(PROGRAM, stage, ranks=2))
    check_healthy(workspace, 2)
    workspace.record(*python(PROGRAM, stage, "--leak-on=1", ranks=2), run="leak")
    check_leak(workspace, 1)
