"""Holds rankmem's figures against the CUDA allocator's own, to the byte."""

import pytest

from harness import MIB, TESTS, line_of, python

TRAINING = TESTS / "programs/device_training.py"


def check_training(workspace, device, rank=0):
    report = workspace.report(rank)
    steps = workspace.steps(rank=rank, device=device)
    assert len(steps) == 8
    for step in steps:
        assert step["complete"]
        assert step["at_end"]["parameter"] == step["at_end"]["gradient"] == report["parameters"]
        assert step["at_end"]["optimizer_state"] == 2 * report["parameters"] + 4 * report["tensors"]
    if device == "cpu":
        return
    for step, stats in zip(steps, report["stats"], strict=True):
        assert step["peak_bytes"] == stats["requested_bytes.all.peak"]
        assert step["end_bytes"] == stats["requested_bytes.all.current"]
        assert step["allocated_bytes"] == stats["allocated_bytes.all.current"]
        assert step["reserved_bytes"] == stats["reserved_bytes.all.peak"]


def test_peaks_equal_the_allocators(workspace, device):
    workspace.record(*python(TRAINING, device))
    check_training(workspace, device)


@pytest.mark.usefixtures("gpus")
@pytest.mark.parametrize("events", ["early", "late"])
def test_peaks_equal_the_allocators_with_a_side_stream(workspace, events):
    command = python(TRAINING, "cuda:0", "side-stream")
    workspace.record(*command, env={"RANKMEM_SIMULATED_EVENTS": events})
    check_training(workspace, "cuda:0")


@pytest.mark.usefixtures("gpus")
def test_peaks_equal_the_allocators_with_expandable_segments(workspace):
    workspace.record(
        *python(TRAINING, "cuda:0"), env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    )
    check_training(workspace, "cuda:0")


def test_peaks_equal_the_allocators_under_ddp(workspace, devices):
    devices = devices[:2]  # NCCL wants a GPU for each rank
    workspace.record(*python(TRAINING, devices[0], ranks=len(devices)))
    for rank, own_device in enumerate(devices):
        check_training(workspace, own_device, rank)
        last = workspace.steps(rank=rank, device=own_device)[-1]
        assert last["at_end"]["communication"] >= workspace.report(rank)["parameters"]


def test_running_out_of_memory_in_the_first_step_is_explained(workspace, device):
    script = workspace.script(f"""
        import torch

        class Greedy(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x) + torch.empty(2**48, dtype=torch.uint8, device=x.device)

        model = Greedy(1024, 1024, bias=False, device="{device}")
        model(torch.ones(8, 1024, device="{device}"))
    """)
    summary = workspace.record(*python(script), status=1).stderr

    step = workspace.query("peak", "test", "--device", device)["step"]
    assert step["at_peak"]["parameter"] == 4 * MIB
    failure = step["failed_allocation"]
    assert (failure["bytes"], failure["line"]) == (2**48, line_of(script, "2**48"))
    assert failure["live_bytes"] > 4 * MIB
    assert f"Rank 0 failed to allocate 262144.00 GiB on {device} in step 0" in summary


@pytest.mark.usefixtures("gpus")
def test_a_late_start_adopts_what_the_allocator_holds(workspace):
    script = workspace.script("""
        import rankmem, torch

        old = torch.empty(5_000_001, dtype=torch.uint8, device="cuda")
        rankmem.start()
        torch.empty(1000, dtype=torch.uint8, device="cuda")
        del old
        rankmem.step()
    """)
    workspace.record(*workspace.without_injection(*python(script)))
    (step,) = workspace.steps(device="cuda:0")
    assert (step["peak_bytes"], step["end_bytes"]) == (5_001_001, 0)


@pytest.mark.usefixtures("gpus")
def test_an_allocator_without_a_trace_gives_totals_and_says_so(workspace):
    result = workspace.record(
        *python(TRAINING, "cuda:0"), env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    )
    assert "has no trace" in result.stderr
    for step, stats in zip(
        workspace.steps(device="cuda:0"), workspace.report()["stats"], strict=True
    ):
        assert step["end_bytes"] == stats["allocated_bytes.all.current"]
        assert not step["complete"]


@pytest.mark.usefixtures("gpus")
def test_a_job_on_the_cpu_gets_no_cuda_context(workspace):
    result = workspace.record_script("""
        import rankmem, torch

        torch.ones(3)
        rankmem.step()
        print(torch.cuda.is_initialized(), torch._C._cuda_hasPrimaryContext(0))
    """)
    assert result.stdout == "False False\n"
