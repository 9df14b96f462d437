"""Holds the breakdown against the driver's own figures, and provokes what only a GPU can have."""

import pytest

from harness import MIB, python

pytestmark = pytest.mark.usefixtures("gpus")

# The driver is asked between steps, so the last ones wait for it.
USAGE = """
    import os, time
    import rankmem, torch
    import torch.distributed as dist
    from reporting import report

    torch.cuda.set_device(0)
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
    pinned = torch.empty(2**24, dtype=torch.uint8, pin_memory=True)
    kept = torch.empty(5_000_001, dtype=torch.uint8, device="cuda")
    torch.empty(2**28, dtype=torch.uint8, device="cuda")
    dist.all_reduce(kept)
    for _ in range(20):
        time.sleep(0.2)
        rankmem.step()
    nccl = None  # where torch cannot tell
    backend = dist.group.WORLD._get_backend(torch.device("cuda"))
    if hasattr(backend, "memory_stats") and torch.cuda.nccl.version() >= (2, 29, 7):
        nccl = backend.memory_stats()["total"]
    report(
        stats=dict(torch.cuda.memory_stats()),
        free=torch.cuda.mem_get_info()[0],
        uuid=str(torch.cuda.get_device_properties(0).uuid),
        nccl=nccl,
    )
    dist.destroy_process_group()
"""

# Of 128 blocks of 8 MiB in one segment every other one is freed, and then 16 MiB are asked for.
PIECES = """
    import sys
    import rankmem, torch

    torch.cuda.set_per_process_memory_fraction((2**30 + 2**21) / torch.cuda.mem_get_info()[1])
    torch.empty(2**30, dtype=torch.uint8, device="cuda")
    blocks = [torch.empty(2**23, dtype=torch.uint8, device="cuda") for _ in range(128)]
    if sys.argv[1] == "fragmentation":
        del blocks[::2]
    rankmem.step()
    torch.empty(2**24, dtype=torch.uint8, device="cuda")
"""


def test_the_breakdown_agrees_with_the_allocator_the_driver_and_nccl(workspace):
    workspace.record_script(USAGE, ranks=1)
    report = workspace.report()
    usage = workspace.steps(device="cuda:0")[-1]["gpu_usage"]
    active = usage["tensor_bytes"] + usage["rounding_bytes"]
    assert active == report["stats"]["active_bytes.all.current"]
    assert active + usage["free_cache_bytes"] == report["stats"]["reserved_bytes.all.current"]
    assert 2**28 <= usage["largest_free_block_bytes"] <= usage["free_cache_bytes"]
    assert usage["uuid"] == report["uuid"]
    assert usage["free_bytes"] == pytest.approx(report["free"], abs=64 * MIB)
    assert report["nccl"] in (None, usage.get("nccl_bytes", 0))
    assert usage.get("remainder_bytes", usage.get("device_wide_bytes")) > 50 * MIB
    assert workspace.steps()[-1]["host_usage"]["pinned_bytes"] >= 2**24


@pytest.mark.parametrize("cause", ["fragmentation", "capacity"])
def test_a_real_failure_has_its_cause(workspace, cause):
    workspace.record(*python(workspace.script(PIECES), cause), status=1)
    problem = workspace.query("diagnose", "test")["problems"][0]
    assert (problem["kind"], problem["cause"], problem["bytes"]) == ("out_of_memory", cause, 2**24)


def test_a_context_on_the_first_gpu_is_found(workspace, gpus):
    if gpus < 2:
        pytest.skip("it takes two GPUs")
    workspace.record_script(
        """
        import os
        import rankmem, torch

        torch.cuda.mem_get_info()  # before set_device
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        kept = torch.ones(2**20, device="cuda")
        rankmem.step()
        """,
        ranks=2,
    )
    (problem,) = workspace.query("diagnose", "test")["problems"]
    assert (problem["kind"], problem["cause"], problem["ranks"]) == (
        "foreign_device",
        "context",
        [1],
    )


def test_pinned_parameters_count_once_in_the_hosts_breakdown(workspace):
    workspace.record_script("""
        import rankmem, torch

        torch.cuda.init()
        staging = torch.empty(2**24, dtype=torch.uint8, pin_memory=True)
        model = torch.nn.Module()
        model.weight = torch.nn.Parameter(torch.zeros(2**24, pin_memory=True))
        rankmem.step()
        del model.weight  # which leaves its block in the pinned allocator's cache
        rankmem.step()
    """)
    parts = [
        (step["host_usage"]["tensor_bytes"], step["host_usage"]["pinned_bytes"])
        for step in workspace.steps()
    ]
    assert parts == [(64 * MIB, 16 * MIB), (0, 80 * MIB)]


# Each thread numbers its autograd nodes by itself. The first ten steps keep no graph.
GRAPHS = """
    import sys
    import torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(8, 8)
            self.block = nn.Sequential(*(nn.Tanh() for _ in range(50)))

        def elsewhere(self, x):
            return self.block(x.cpu()).to(x.device)

        def forward(self, x):
            x = self.first(x)
            if sys.argv[1] == "reentrant":
                return checkpoint(self.elsewhere, x, use_reentrant=True).square().mean()
            return self.block(x).square().mean()

    model = Model().cuda()
    if sys.argv[1] == "data_parallel":
        model = nn.DataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    total = 0
    for step in range(24):
        loss = model(torch.ones(16, 8, device="cuda")).mean()
        loss.backward()
        optimizer.step()
        total += loss if step >= 10 else loss.detach()
"""


@pytest.mark.parametrize("how", ["reentrant", "data_parallel"])
def test_kept_graphs_are_found_when_several_threads_build_them(workspace, gpus, how):
    if how == "data_parallel" and gpus < 2:
        pytest.skip("it takes two GPUs")
    workspace.record(*python(workspace.script(GRAPHS), how))
    nodes = [step["host_usage"]["graph_nodes"] for step in workspace.steps()]
    one_graph = nodes[1]  # `loss` is still alive when a step ends
    assert nodes[1:] == [one_graph] * 10 + [one_graph * kept for kept in range(2, 15)]
    (problem,) = workspace.query("diagnose", "test")["problems"]
    assert (problem["kind"], problem["cause"]) == ("leak", "kept_graphs")
