"""Which tensor it is: shapes, names and stacks in every output, against arithmetic."""

import pickle
import re

import pytest

import forked
from browser import CHROMIUM, chromium, opened
from harness import EXECUTABLE, MIB, TESTS, line_of, python
from rankmem.query import Client

MARKUP = "<img src=x onerror=alert(1)>"
SPIKE, UNTRACED = 30, 20
SCRIPT = f"""
    import rankmem, torch
    from torch import nn

    blocks = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(8)))
    model = nn.ModuleDict({{"blocks": blocks, {MARKUP!r}: nn.Linear(64, 512, bias=False)}})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def train(batch):
        model[{MARKUP!r}](model["blocks"](batch)).sum().backward()  # the model

    for step in range(40):
        train(torch.ones(4, 1000 if step == {SPIKE} else 100, 64))  # the batch
        optimizer.step()
        optimizer.zero_grad()

    @torch.no_grad()
    def evaluate():
        model["blocks"](torch.ones(7, 64))

    evaluate()
"""


@pytest.fixture(scope="module")
def job(shared_workspace):
    forked.record(shared_workspace, shared_workspace.script(SCRIPT))
    return shared_workspace


def tensors_of(workspace, *flags):
    return workspace.query("peak", "test", "--by", "tensor", *flags)["tensors"]


def shape_of(tensor):
    return tensor["dtype"], [int(size) for size in tensor["shape"]]


@pytest.mark.parametrize("flags", [(), ("--step", 0), ("--activity", "evaluation")])
def test_the_tensors_add_up_to_the_peak_largest_first(job, flags):
    peak = job.query("peak", "test", "--by", "tensor", *flags)
    sizes = [tensor["bytes"] for tensor in peak["tensors"]]
    assert sum(sizes) == job.query("peak", "test", *flags)["step"]["peak_bytes"]
    assert sizes == sorted(sizes, reverse=True)
    for top in (0, 3):
        assert tensors_of(job, *flags, "--top", top) == peak["tensors"][:top]


def test_a_shape_is_exact_or_marked_or_absent(job):
    def first_output(step):
        return next(t for t in tensors_of(job, "--step", step) if t["name"] == "blocks.0")

    exact, marked, absent = map(first_output, (1, UNTRACED, SPIKE))
    assert shape_of(exact) == shape_of(marked)
    assert shape_of(exact) in [("float32", [4, 100, 64]), ("float32", [400, 64])]
    assert "shape_from_step" not in exact
    assert job.steps()[marked["shape_from_step"]]["traced"]
    assert (absent["bytes"], *shape_of(absent)) == (4 * 4 * 1000 * 64, "", [])


def test_a_weight_has_its_name_and_an_activation_its_whole_stack(job, monkeypatch):
    monkeypatch.setenv("RANKMEM_EXECUTABLE", EXECUTABLE)
    tensors = {t.name: t for t in Client(data_dir=job.data).tensors("test", step=UNTRACED)}
    weight = next(t for t in tensors.values() if t.name == "blocks.3.weight")
    assert (weight.dtype, weight.shape, weight.bytes) == ("float32", [64, 64], 4 * 64 * 64)
    script, stack = job.folder / "train.py", tensors["blocks.3"].stack
    assert [(frame.function, frame.line) for frame in stack if frame.file == str(script)] == [
        ("<module>", line_of(script, "# the batch")),
        ("train", line_of(script, "# the model")),
    ]
    assert stack[-1].file.endswith("torch/nn/modules/linear.py")


def test_text_folds_numbered_blocks_and_json_does_not(job):
    def text(*flags):
        return job.rankmem("peak", "test", "--step", UNTRACED, *flags).stdout

    assert re.search(r"800.0 KiB .* activation .* blocks\.\* +8 times 100.0 KiB", text())
    assert re.search(r"blocks\.\* +8 times 116.0 KiB", text("--by", "module"))
    by_tensor = text("--by", "tensor")
    assert re.search(r"16.0 KiB +8 .* float32\[64, 64\] +blocks\.\*\.weight", by_tensor)
    assert "(as in step " in by_tensor
    assert by_tensor.count("The stack") == 1
    assert text("--stacks", "--top", 3).count("The stack") == 3
    modules = {site["module"] for site in job.query("peak", "test")["sites"]}
    assert {f"blocks.{number}" for number in range(8)} <= modules


def test_a_spike_names_the_shape_of_its_batch(job):
    (spike,) = job.query("diagnose", "test")["problems"]
    assert "was float32[4, 1000, 64], where a usual one is float32[4, 100, 64]" in spike["summary"]
    assert spike["tensors"][0]["bytes"] == 4 * 4 * 1000 * 512


def test_a_leak_of_many_tensors_is_one_row_and_one_example(workspace):
    script = workspace.script("""
        import rankmem, torch
        kept = []
        for step in range(25):
            kept += [torch.ones(2, 128, dtype=torch.float16) for _ in range(100)]
            torch.ones(10)
            rankmem.step()
    """)
    forked.record(workspace, script)
    assert [tensor["bytes"] for tensor in tensors_of(workspace)] == [512] * 2500 + [40]
    text = workspace.rankmem("peak", "test", "--by", "tensor").stdout
    assert re.search(r"512 B +2500 .* float16\[2, 128\]", text)
    (leak,) = workspace.query("diagnose", "test")["problems"]
    assert [shape_of(tensor) for tensor in leak["tensors"]] == [("float16", [2, 128])]
    text = workspace.rankmem("diagnose", "test").stdout
    assert "float16[2, 128]" in text
    assert "Held by: kept" in text


def test_a_failure_has_the_tensors_that_were_live_then(workspace):
    script = workspace.script("""
        import contextlib, rankmem, torch

        def table(rows):
            return torch.ones(rows, 1024, dtype=torch.int16)

        table(4096)
        held = table(1024)
        with contextlib.suppress(RuntimeError):
            torch.empty(2**48, dtype=torch.uint8)
        table(2048)
        rankmem.step()
    """)
    forked.record(workspace, script)
    (failure,) = workspace.query("diagnose", "test")["problems"]
    assert [shape_of(tensor) for tensor in failure["tensors"]] == [("int16", [1024, 1024])]


def test_a_failure_that_a_leak_has_caused_has_the_leaks_tensors(workspace):
    script = workspace.script("""
        import rankmem, torch
        table = torch.empty(32, 2**18, device="cuda")
        kept = []
        while True:
            kept.append(torch.empty(4, 2**18, device="cuda"))
            rankmem.step()
    """)
    workspace.simulate(1, "--gpu-memory", "1024MiB")
    workspace.record(*python(script), status=1)
    failure, *_ = workspace.query("diagnose", "test")["problems"]
    assert failure["cause"] == "leak"
    assert [shape_of(tensor) for tensor in failure["tensors"]] == [("float32", [4, 2**18])]


def test_an_imported_snapshot_has_stacks_and_no_shapes(workspace):
    library = "/env/site-packages/lib/modeling.py"
    frames = [
        {"filename": library, "line": 9, "name": "forward"},
        {"filename": "/home/train.py", "line": 7, "name": "main"},
    ]
    block = {"size": MIB, "requested_size": MIB, "state": "active_allocated", "frames": frames}
    segment = {"device": 0, "address": 2**40, "total_size": MIB, "blocks": [block]}
    snapshot = {"segments": [segment], "device_traces": [[]]}
    (workspace.folder / "file.pickle").write_bytes(pickle.dumps(snapshot))
    workspace.rankmem("import", "file.pickle", "--run", "test")
    (tensor,) = tensors_of(workspace)
    assert (tensor["bytes"], *shape_of(tensor)) == (MIB, "", [])
    assert [frame["line"] for frame in tensor["stack"]] == [7, 9]
    assert (tensor["site"]["line"], tensor["site"]["library_frame"]["file"]) == (7, library)


def test_under_a_trainer_sites_have_the_lines_of_the_model(workspace):
    program = TESTS / "programs/hugging_face_trainer.py"
    workspace.record(*python(program, "--set", "use_cpu=True"))
    peak = workspace.query("peak", "test")
    assert sum(site["bytes"] for site in peak["sites"]) == peak["step"]["peak_bytes"]
    (site,) = (
        site
        for site in peak["sites"]
        if (site["module"], site["category"]) == ("model.layers.2.mlp.up_proj", "activation")
    )
    frame = site["library_frame"]
    assert site["file"] == str(program)
    assert frame["file"].endswith("modeling_llama.py")
    with open(frame["file"]) as source:
        assert "self.up_proj(" in source.readlines()[frame["line"] - 1]
    assert f"modeling_llama.py:{frame['line']} " in workspace.rankmem("peak", "test").stdout

    savings = workspace.query("diagnose", "test")["savings"]
    (saving,) = (saving for saving in savings if saving["kind"] == "activation_checkpointing")
    assert len({site["library_frame"]["line"] for site in saving["sites"]}) > 5


@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")
def test_the_report_has_the_largest_tensors_and_folds_the_blocks(job):
    job.rankmem("report", "test", "--step", UNTRACED, "--output", "report.html")
    with chromium() as browser, opened(browser, job.folder / "report.html") as page:
        table = page.inner_text("#tensors")
        assert re.search(r"8 times 16.0 KiB\s+parameter\s+float32\[64, 64\]\s+blocks\.\*", table)
        assert MARKUP in table
        assert page.locator("img").count() == 0
        page.locator("#tensors summary").first.click()
        assert "torch/nn/modules/linear.py" in page.inner_text("#tensors details[open] .stack")
        assert "blocks.* (8 times 116.0 KiB)" in page.evaluate("flame.data[0].labels")
        assert "float32[4, 1000, 64]" in page.inner_text(".problem .tensors")


@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")
def test_the_report_begins_with_a_peak_in_set_up_and_names_holders(workspace):
    script = workspace.script("""
        import torch
        torch.ones(8, 2**20)
        model = torch.nn.Linear(256, 256)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
        log = {"outputs": []}
        for _ in range(30):
            output = model(torch.ones(256, 256))
            output.sum().backward()
            optimizer.step()
            log["outputs"].append(output.detach())
    """)
    forked.record(workspace, script)
    workspace.rankmem("report", "test", "--output", "report.html")
    with chromium() as browser, opened(browser, workspace.folder / "report.html") as page:
        peak, leak, *_ = page.locator(".finding").all_inner_texts()
        assert peak.startswith("The peak is in setup")
        assert 'Held by: log["outputs"], a list of' in leak
        assert page.locator(".problem").count() == 1
