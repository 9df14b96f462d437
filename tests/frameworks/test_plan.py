"""Under each framework, a rank that runs alone has the peak that it has among its peers."""

from pathlib import Path

import pytest

from harness import TESTS
from lone_ranks import check_against_peers, run_alone

PROGRAMS = TESTS / "frameworks/programs"
TRAINER = PROGRAMS / "trainer_gpt2.py"
TORCHTITAN = PROGRAMS / "torchtitan_llama.py"
DEEPSPEED = PROGRAMS / "deepspeed_zero.py"
MEGATRON = PROGRAMS / "megatron_gpt.py"
TORCH = TESTS / "matrix/parallel_setups.py"

SETUPS = {  # the program, its flags, the world's size, and the first rank of each stage
    "trainer": (TRAINER, "", 2, [0]),
    "trainer_with_fsdp": (TRAINER, "--fsdp", 2, [0]),
    "torchtitan": (TORCHTITAN, "--stages=2 --tensor-parallel=2", 4, [0, 2]),
    "zero2": (DEEPSPEED, "2 --bf16", 2, [0]),
    "zero3": (DEEPSPEED, "3 --bf16", 2, [0]),
    "megatron": (MEGATRON, "--stages=2 --tensor-parallel=2 --bf16", 4, [0, 2]),
    "fsdp1": (TORCH, "fsdp1", 2, [0]),
}


@pytest.fixture
def workspace(workspace):
    del workspace.environment["HF_HUB_OFFLINE"]  # The Trainer's model comes from the hub.
    workspace.environment["MATRIX_DEVICE"] = "cuda"
    return workspace


@pytest.mark.parametrize(("program", "flags", "world", "stages"), SETUPS.values(), ids=SETUPS)
def test_a_lone_rank_has_the_peak_that_it_has_among_peers(workspace, program, flags, world, stages):
    arguments = (program, *flags.split(), "--steps=8")
    gpu = ("--gpu", "A100-80")
    reports = check_against_peers(workspace, *arguments, world=world, stages=stages, flags=gpu)
    # transformers looks at the values of the positions to decide whether it needs a mask.
    files = {Path(read["file"]).name for report in reports for read in report["uncertain_reads"]}
    assert files == ({"masking_utils.py"} if program == TRAINER else set())


@pytest.mark.parametrize(
    "arguments",
    [(TRAINER,), (DEEPSPEED, "3"), (MEGATRON, "--tensor-parallel=8")],
    ids=["trainer", "zero3", "megatron"],
)
def test_the_last_rank_of_a_large_job_runs_after_the_first(workspace, arguments):
    for rank in (0, 63):
        assert run_alone(workspace, *arguments, world=64, rank=rank)["outcome"] == "settled"


def test_generate_is_ended_with_its_line(workspace):
    report = run_alone(workspace, TRAINER, "--generate", world=1)
    assert report["outcome"] == "blind_loop"
    assert "generation/utils.py" in report["message"]
