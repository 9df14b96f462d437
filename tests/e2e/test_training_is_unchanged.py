import pytest

from harness import python

SCRIPT = """
    import contextlib, sys
    import torch
    import torch.distributed as dist
    from reporting import report
    from torch import nn

    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 48

        def __getitem__(self, index):
            return torch.randn(16) + index, index % 4

    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    model = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 4))
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    forked = {"num_workers": 2, "multiprocessing_context": "fork"} if "workers" in sys.argv else {}
    loader = torch.utils.data.DataLoader(Noisy(), batch_size=8, shuffle=True, **forked)
    profiler = torch.profiler.profile(profile_memory=True, record_shapes=True, with_stack=True)

    losses = []
    with profiler if "profiler" in sys.argv else contextlib.nullcontext():
        for _ in range(2):
            for inputs, labels in loader:
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(inputs), labels)
                loss.backward()
                optimizer.step()
                losses.append(loss.item().hex())
    report(losses=losses)
    if "profiler" in sys.argv:
        products = [event for event in profiler.events() if event.name == "aten::addmm"]
        report(addmm_bytes=sum(event.cpu_memory_usage for event in products))
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("company", ["nothing", "workers", "profiler"])
def test_losses_are_bit_identical_with_and_without_rankmem(workspace, company):
    command = python(workspace.script(SCRIPT), company, ranks=2)
    workspace.execute(*command)
    plain = [workspace.report(rank) for rank in range(2)]
    for report in workspace.folder.glob("report-*"):
        report.unlink()

    workspace.record(*command)

    assert [workspace.report(rank) for rank in range(2)] == plain
    assert len(set(plain[0]["losses"])) == 12
    if company == "profiler":
        assert plain[0]["addmm_bytes"] == 12 * 8 * (64 + 4) * 4
    # Neither the launcher nor a worker has passed itself off as a rank.
    (run,) = workspace.query("runs")["runs"]
    assert (run["attempt"], run["ranks"], run["steps"], run["lost_events"]) == (0, 2, 12, 0)


def test_a_module_s_other_base_classes_still_see_it_being_defined(workspace):
    printed = workspace.record_script("""
        import typing, torch
        T = typing.TypeVar("T")
        class Block(torch.nn.Module, typing.Generic[T]): pass
        print(typing.get_args(Block[int]))
    """).stdout
    assert printed == "(<class 'int'>,)\n"
