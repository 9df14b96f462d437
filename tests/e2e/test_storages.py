"""Storages that torch makes without its replaceable CPU allocator are counted too."""

import pytest

import forked
from harness import MIB, line_of

MAKERS = {
    "deepcopy": "copy.deepcopy(original)",
    "unpickled": "pickle.loads(pickled)",
    "loaded": "torch.load('zip.pt')",
    "loaded_from_the_old_format": "torch.load('old.pt', weights_only=False)",
    "storage": "original.untyped_storage().clone()",
    "resized_storage": "torch.UntypedStorage().resize_(original.nbytes)",
    "shared": "original.clone().share_memory_()",
}


def test_a_copied_or_loaded_tensor_is_counted_at_its_line_until_it_is_freed(workspace):
    lines = "\n".join(f"        {name} = {code}" for name, code in MAKERS.items())
    script = workspace.script(f"""
        import copy, pickle, torch, rankmem
        from reporting import report
        original = torch.ones(2**18)
        pickled = pickle.dumps(original)
        torch.save(original, "zip.pt")
        torch.save(original, "old.pt", _use_new_zipfile_serialization=False)
        with rankmem.record() as block:
            duplicate = copy.deepcopy(original)
        del duplicate
        report(peak=block.peak_bytes, shared=original.clone().share_memory_().is_shared())
        rankmem.step()
{lines}
        rankmem.step()
        del {", ".join(MAKERS)}
        rankmem.step()
    """)
    forked.record(workspace, script)
    assert MIB <= workspace.report()["peak"] < MIB + 1024
    assert workspace.report()["shared"]
    assert [step["end_bytes"] for step in workspace.steps()[-2:]] == [(1 + len(MAKERS)) * MIB, MIB]
    last = workspace.steps()[-1]["step"]
    sites = workspace.query("peak", "test", "--step", last)["sites"]
    assert {site["line"]: site["bytes"] for site in sites} == {
        line_of(script, text): MIB
        for text in ["original = torch", *(f"{name} = {code}" for name, code in MAKERS.items())]
    }


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_a_batch_from_a_loader_s_worker_is_an_input_while_it_lives(workspace, strategy):
    script = workspace.script(f"""
        import torch
        torch.multiprocessing.set_sharing_strategy("{strategy}")
        model = torch.nn.Linear(2**16, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        data = [torch.zeros(1).expand(2**16)] * 32
        loader = torch.utils.data.DataLoader(data, 4, num_workers=1, multiprocessing_context="fork")
        for batch in loader:
            model(batch).sum().backward()
            del batch
            optimizer.step()
    """)
    workspace.record_script(script.read_text())
    last = workspace.steps()[-1]
    assert last["at_peak"]["input"] == MIB
    # The loader's iterator may keep the batch until it fetches the next, but no older one.
    assert last["end_bytes"] == workspace.steps()[3]["end_bytes"]
