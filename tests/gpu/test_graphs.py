"""CUDA graphs and other private pools of the allocator."""

import pytest

from harness import MIB, TESTS, line_of, python

GRAPHS = TESTS / "programs/graphs.py"
STEPS = 12  # as in that program
PARTS = ("tensor", "rounding", "free_cache", "free_in_pools")

pytestmark = pytest.mark.usefixtures("gpus")


def train(workspace, how):
    # A simulated job cannot replace a file.
    (workspace.folder / "report-0.json").unlink(missing_ok=True)
    schedule = {"RANKMEM_SCHEDULE": "skip_first=9,active=1,repeat=1"}
    workspace.record(*python(GRAPHS, how), run=how, env=schedule)
    return workspace.steps(how, device="cuda:0")


@pytest.mark.parametrize(
    ("how", "without"),
    [("whole_step", "eager"), ("callables", "eager"), ("reduce-overhead", "default")],
)
def test_a_replayed_step_has_the_activations_of_an_ordinary_one(workspace, how, without):
    ordinary = train(workspace, without)[-1]
    steps = train(workspace, how)
    assert len(steps) == STEPS
    assert steps[9]["traced"] or how == "whole_step"  # which has no operator left to trace
    if how == "callables":  # which keeps a tensor for the output, and one for its gradient
        ordinary["at_peak"]["activation"] += 2 * 8 * MIB
    last = steps[-1]
    assert [step["at_peak"] for step in steps[-5:]] == [last["at_peak"]] * 5
    # The capture also has a few bytes outside the pool, for the random number generator.
    highest = max(step["peak_bytes"] for step in steps[1:])
    assert last["peak_bytes"] == pytest.approx(highest, abs=1024)
    for category in ("parameter", "optimizer_state", "activation"):
        assert last["at_peak"][category] == ordinary["at_peak"][category], category
    assert last["at_end"]["gradient"] == ordinary["at_end"]["gradient"]

    sites = workspace.query("peak", how, "--step", STEPS - 1, "--device", "cuda:0")["sites"]
    lines = {(site["file"], site["line"]) for site in sites if site["category"] == "activation"}
    assert {file for file, _ in lines} == {str(GRAPHS)}
    if how != "callables":  # whose capture is a line of its own
        assert lines == {(str(GRAPHS), line_of(GRAPHS, "# the forward pass"))}

    segments = workspace.report()["segments"]
    private = [each for each in segments if any(each["segment_pool_id"])]
    cached = sum(
        each["total_size"] - each["active_size"] for each in segments if each not in private
    )
    usage = last["gpu_usage"]
    assert usage["private_pool_bytes"] == sum(each["total_size"] for each in private) > 64 * MIB
    assert usage["free_cache_bytes"] == cached
    assert sum(usage[f"{part}_bytes"] for part in PARTS) == sum(
        each["total_size"] for each in segments
    )
    assert workspace.query("diagnose", how)["problems"] == []


def test_what_is_free_in_a_mem_pool_is_not_cache(workspace):
    workspace.record_script(f"""
        import rankmem, torch

        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            kept = torch.empty(40 * {MIB}, dtype=torch.uint8, device="cuda")
            dropped = kept.new_empty(100 * {MIB})
        del dropped
        torch.empty(30 * {MIB}, dtype=torch.uint8, device="cuda")
        rankmem.step()
    """)
    usage = workspace.steps(device="cuda:0")[0]["gpu_usage"]
    assert [usage[f"{part}_bytes"] / MIB for part in PARTS] == [40, 0, 30, 100]
    assert usage["private_pool_bytes"] == 140 * MIB
    assert "largest_free_block_bytes" not in usage
    assert "whose pools reserve 140.0 MiB" in workspace.rankmem("usage", "test", "--step", 0).stdout


def test_a_reserve_that_exceeds_the_device_is_pointed_out(workspace):
    # The pool's memory is given back without the allocator knowing, as when vLLM sleeps.
    workspace.record_script("""
        import ctypes, os, time
        import rankmem, torch
        from reporting import report

        capacity = torch.cuda.mem_get_info()[1]
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            asleep = torch.empty(capacity * 2 // 3, dtype=torch.uint8, device="cuda")
        assert ctypes.CDLL(None).cudaFree(ctypes.c_void_p(asleep.data_ptr())) == 0
        awake = torch.empty_like(asleep)
        for _ in range(10):
            rankmem.step()
            time.sleep(0.1)
        report(reserved=torch.cuda.memory_reserved(), capacity=capacity)
        rankmem.stop()
        os._exit(0)  # or the allocator would free the pool again
    """)
    report, usage = workspace.report(), workspace.steps(device="cuda:0")[9]["gpu_usage"]
    # NVML's capacity includes what the driver keeps for itself, and CUDA's does not.
    expected = report["reserved"] - report["capacity"]
    assert usage["beyond_capacity_bytes"] == pytest.approx(expected, abs=1024 * MIB)
    assert "free_bytes" not in usage
    text = workspace.rankmem("usage", "test", "--step", 9).stdout
    assert "reserve exceeds the GPU's capacity" in text
