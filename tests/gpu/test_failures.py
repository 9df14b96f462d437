"""Runs out of GPU memory in each way, and holds the verdict against what its remedy achieves."""

import pickle
import re

import pytest
from torch.cuda import _memory_viz

from harness import MIB, TESTS, line_of, python, wait_for

PROGRAM = TESTS / "programs/running_out.py"
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
ROOM_MIB = 2048
SIMULATED_CONTEXT_MIB = 520


@pytest.fixture
def train(workspace, gpus):
    """Runs the program with 2 GiB for tensors. A real GPU has more, so a limit stands in."""
    limit = {}
    if workspace.run_flags:
        workspace.simulate(gpus, "--gpu-memory", f"{ROOM_MIB + SIMULATED_CONTEXT_MIB}MiB")
    else:
        limit = {"LIMIT_MIB": str(ROOM_MIB)}

    def run(*arguments, env=None, **options):
        command = python(PROGRAM, *map(str, arguments))
        return workspace.record(*command, env=limit | (env or {}), **options)

    return run


def problems(workspace, run="test"):
    return workspace.query("diagnose", run)["problems"]


def verdict(problem):
    return problem["kind"], problem["cause"], problem["step"], problem["recovered"]


def blocks_in(snapshot):
    return {
        (segment["address"], segment["total_size"]): [
            (block["address"], block["size"], block["state"]) for block in segment["blocks"]
        ]
        for segment in snapshot["segments"]
    }


def exported(workspace, run, *flags):
    workspace.rankmem("export", run, "--format", "snapshot", "--output", "out.pickle", *flags)
    return pickle.loads((workspace.folder / "out.pickle").read_bytes())


def test_fragmentation_is_explained_and_its_remedy_lets_the_step_finish(workspace, train):
    job = ["--split", 50, 50, 50, 500]
    train(*job, "--snapshot", "own.pickle", status=1)
    workspace.rankmem("import", "own.pickle", "--run", "imported")
    own = pickle.loads((workspace.folder / "own.pickle").read_bytes())

    for run, step in (("test", 3), ("imported", 0)):
        problem = problems(workspace, run)[0]
        assert verdict(problem) == ("out_of_memory", "fragmentation", step, False)
        assert "went on" not in problem["summary"]
        assert "expandable_segments:True" in problem["advice"]
        tables = problem["sites"][0]
        assert (tables["line"], tables["bytes"]) == (line_of(PROGRAM, "# splits"), 4 * 35 * MIB)
        if run == "test":  # a snapshot does not say which blocks are older than the step
            assert tables["split_free_bytes"] == 4 * 440 * MIB - 32_000 * 16 * 4  # but the input

        # The traceback has kept every tensor alive until torch took its own snapshot.
        snapshot = exported(workspace, run)
        assert blocks_in(snapshot) == blocks_in(own)
        assert f"segments: {len(own['segments'])}" in _memory_viz.segsum(snapshot)
        assert "OutOfMemoryError" in _memory_viz.trace(snapshot)

    train(*job, env=EXPANDABLE, run="remedied")
    assert len(workspace.steps("remedied", device="cuda:0")) == 4


@pytest.mark.parametrize(
    ("job", "step"),
    [(["--split", 50, 50, 50, 800], 3), ([690], 0)],
    ids=["the request alone would fit", "a full GPU in the first step"],
)
def test_a_step_that_is_too_large_for_any_allocator_is_not_called_fragmented(
    workspace, train, job, step
):
    train(*job, status=1)
    (problem,) = problems(workspace)
    assert verdict(problem) == ("out_of_memory", "capacity", step, False)
    assert "batch" in problem["advice"]
    assert "expandable" not in problem["advice"]

    train(*job, env=EXPANDABLE, run="expandable", status=1)
    assert verdict(problems(workspace, "expandable")[0]) == verdict(problem)


def test_a_first_step_that_may_need_far_more_gets_no_cause_but_a_way_to_tell(workspace, train):
    train("--split", 800, status=1)  # which needs 2400 MiB, but nothing has shown that yet
    (problem,) = problems(workspace)
    assert verdict(problem) == ("out_of_memory", "", 0, False)
    assert "expandable_segments:True. If it fails again" in problem["advice"]


@pytest.mark.usefixtures("gpus")
def test_a_model_that_does_not_fit_is_explained_though_it_never_ran(workspace):
    script = workspace.script("""
        import torch

        width = int((torch.cuda.mem_get_info()[0] / 4 / 4.5) ** 0.5)
        with torch.device("cuda"):
            layers = [torch.nn.Linear(width, width) for _ in range(5)]
    """)
    workspace.record(*python(script), status=1)
    (problem,) = problems(workspace)
    assert verdict(problem) == ("out_of_memory", "capacity", 0, False)
    assert problem["sites"][0]["line"] == line_of(script, "layers =")
    assert "Shard the model" in problem["advice"]


def test_a_leak_is_the_cause_of_the_failure_that_it_leads_to(workspace, train):
    steps = [100] * 24
    train("--keep", *steps, "--snapshot", "own.pickle", status=1)
    failure, leak = problems(workspace)
    assert (failure["cause"], leak["kind"]) == ("leak", "leak")
    assert failure["sites"][0]["line"] == line_of(PROGRAM, "# leaks")
    assert failure["advice"] == leak["advice"]
    assert "steps_left" not in leak
    workspace.rankmem("import", "own.pickle", "--run", "imported")
    (imported,) = problems(workspace, "imported")
    assert (imported["cause"], imported["sites"][0]["line"]) == (
        "leak",
        failure["sites"][0]["line"],
    )

    train("--keep", *steps, env=EXPANDABLE, run="expandable", status=1)
    assert problems(workspace, "expandable")[0]["step"] <= failure["step"] + 1
    train(*steps, run="remedied")


def test_a_leak_that_fills_the_gpu_within_a_few_steps_is_the_cause_too(workspace, train):
    train("--keep", *[280] * 8, status=1)
    failure = problems(workspace)[0]
    assert verdict(failure) == ("out_of_memory", "leak", 4, False)  # 5 copies and 3 more
    assert failure["sites"][0]["line"] == line_of(PROGRAM, "# leaks")


@pytest.mark.parametrize("step", [0, 3])
def test_a_neighbours_memory_is_not_blamed_on_the_model(workspace, train, step):
    # The test of the leak shows that these steps fit without the neighbour.
    job = train(*[100] * 5, "--neighbour-in", step, env={"LIMIT_MIB": ""}, status=1)
    (problem,) = problems(workspace)
    if "process_bytes" not in problem["failed_allocation"]["reading"] and not workspace.run_flags:
        pytest.skip("NVML does not know this container's processes")
    assert verdict(problem) == ("out_of_memory", "other_process", step, False)
    assert f"process {int(job.stdout)} held" in problem["advice"]


def test_a_retry_records_the_blocks_that_split_the_cache(workspace, gpus):
    workspace.record_script("""
        import rankmem, torch

        def block(mib):
            return torch.empty(mib * 2**20, dtype=torch.uint8, device="cuda")

        torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
        block(600)
        first = block(280)
        table = block(40)
        del first
        for mib in (300, 300, 310, 320, 330):  # each is too large for the last one's segment
            block(mib)
            rankmem.step()
    """)
    (problem,) = problems(workspace)
    table = problem["sites"][0]
    assert problem["kind"] == "fragmentation"
    assert (table["bytes"], table["split_free_bytes"]) == (40 * MIB, 560 * MIB)
    (blocks,) = blocks_in(exported(workspace, "test", "--step", 4)).values()
    assert [size for _, size, _ in blocks] == [280 * MIB, 40 * MIB, 280 * MIB]


def test_a_failure_that_was_caught_is_shown_as_survived_and_is_no_problem_to_alert_on(
    workspace, train
):
    aggregator = workspace.aggregator
    workspace.run_flags += ["--aggregator", aggregator.address]
    train("--halve", 50, 50, 50, 1000, 50, 50, "--snapshot", "own.pickle")
    workspace.rankmem(
        "import", "own.pickle", "--run", "imported", "--aggregator", aggregator.address
    )

    (problem,) = problems(workspace)
    assert verdict(problem) == ("out_of_memory", "capacity", 3, True)
    assert verdict(problems(workspace, "imported")[0]) == ("out_of_memory", "capacity", 0, True)
    for command in ("diagnose", "compare", "peak", "steps", "top"):
        text = workspace.rankmem(command, "test").stdout
        assert "survived" in text, command
        assert "out of memory" not in text, command

    wait_for(lambda: 'rankmem_recovered_failures{run="test"} 1' in aggregator.scrape())
    counts = re.findall(
        r'^rankmem_problems{.*run="test".*} (\d+)', aggregator.scrape(), re.MULTILINE
    )
    assert set(counts) == {"0"}


IN_NCCL = """
    import os, sys
    import torch
    import torch.distributed as dist
    from neighbour import fill_gpu

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    ones = torch.ones(8, device="cuda")
    dist.all_reduce(ones)
    fill_gpu(leave_mib=2)
    print(torch.cuda.memory_reserved() - torch.cuda.memory_allocated())
    if "remedy" in sys.argv:
        torch.cuda.empty_cache()
    dist.all_reduce(ones, group=dist.new_group())  # needs a communicator
    dist.destroy_process_group()
"""


@pytest.mark.usefixtures("gpus")
def test_a_failure_in_nccl_says_what_torchs_cache_held_and_emptying_it_helps(workspace):
    script = workspace.script(IN_NCCL)
    alone = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    alone |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    cache_bytes = int(workspace.record(*python(script), env=alone, status=1).stdout)

    (problem,) = problems(workspace)
    failure = problem["failed_allocation"]
    assert verdict(problem) == ("out_of_memory", "allocator_cache", 0, False)
    assert (failure["reading"]["library"], failure["line"]) == ("NCCL", line_of(script, "# needs"))
    assert failure["reserved_bytes"] - failure["reading"]["active_bytes"] == cache_bytes
    assert f"cache held {cache_bytes / 2**30:.2f} GiB" in problem["summary"]
    assert "empty_cache()" in problem["advice"]

    workspace.record(*python(script, "remedy"), env=alone, run="remedied")


@pytest.mark.usefixtures("gpus")
def test_a_failure_in_cublas_is_found_though_the_launcher_catches_the_error(workspace):
    workspace.record_script(
        """
        import torch
        from neighbour import fill_gpu

        def train(_rank):
            ones = torch.ones(8, 8, device="cuda")
            for_workspace = torch.empty(2**27, dtype=torch.uint8, device="cuda")
            del for_workspace
            small = torch.empty(2**21, dtype=torch.uint8, device="cuda")  # keeps that reserved
            held = fill_gpu(leave_mib=2)
            ones @ ones

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train)
        """,
        status=1,
    )
    (problem,) = problems(workspace)
    assert verdict(problem) == ("out_of_memory", "capacity", 0, False)
    assert problem["failed_allocation"]["reading"]["library"] == "cuBLAS"
    assert len(workspace.query("runs")["runs"]) == 1


@pytest.mark.usefixtures("gpus")
def test_a_context_that_finds_no_room_names_the_process_that_has_it(workspace):
    job = workspace.record_script(
        """
        import torch
        from neighbour import start_neighbour

        neighbour = start_neighbour(leave_mib=50)
        torch.ones(1, device="cuda")
        """,
        status=1,
    )
    (problem,) = problems(workspace)
    assert verdict(problem) == ("out_of_memory", "other_process", 0, False)
    assert "while making a CUDA context" in problem["summary"]
    if workspace.run_flags:  # in a container, a real driver has other ids
        assert f"process {int(job.stdout)} held" in problem["advice"]
