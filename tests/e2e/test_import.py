import gzip
import json
import os
import pickle

import pytest

from harness import MIB, python, sample


def imported(workspace, *paths):
    workspace.rankmem("import", *paths, "--run", "test")
    return workspace.query("steps", "test")["steps"]


def write(workspace, name, content):
    path = workspace.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def snapshot(size=1000, state="active_allocated"):
    """The trace frees an older block of 300 and leaves `size`. Another of 50 is older and stays."""
    frames = [{"filename": "/app/train.py", "line": 7, "name": "main"}]
    blocks = [
        {"size": 512, "requested_size": 50, "state": state, "frames": []},
        {"size": 512, "requested_size": 300, "state": "inactive", "frames": []},
        {
            "size": 2**21 - 1024,
            "requested_size": size,
            "state": "active_allocated",
            "frames": frames,
        },
    ]
    trace = [
        {"action": "alloc", "addr": 2**40 + 1024, "size": size, "frames": frames, "time_us": 5},
        {"action": "free_requested", "addr": 2**40 + 512, "size": 300, "time_us": 6},
        {"action": "free_completed", "addr": 2**40 + 512, "size": 300, "time_us": 7},
    ]
    segment = {
        "device": 1,
        "address": 2**40,
        "total_size": 2**21,
        "segment_pool_id": (0, 0),
        "blocks": blocks,
    }
    return {
        "segments": [segment],
        "device_traces": [[], trace],
        "allocator_settings": {"fraction": 0.5, "on": True},
    }


def test_the_real_snapshot_has_its_known_values(workspace):
    (step,) = imported(workspace, sample("lm_medium_ctx128_train.pickle"))
    assert (step["device"], step["peak_bytes"], step["reserved_bytes"]) == (
        "cuda:0",
        7_013_335_044,
        7_235_174_400,
    )
    assert step["provenance"]["categories"] == "CATEGORY_SOURCE_INFERRED"
    assert (
        workspace.query("timeline", "test", "--points", 20_000)["points"][0]["bytes"]
        == 5_095_321_600
    )
    text = workspace.rankmem("peak", "test").stdout
    assert "inferred" in text
    assert "The file does not contain: steps, modules" in text


def test_the_real_raw_timeline_has_its_known_values(workspace):
    (step,) = imported(workspace, sample("hta_memory_timeline.raw.json.gz"))
    assert (step["device"], step["peak_bytes"]) == ("unknown", 3_082_832_104)
    assert step["at_peak"] == {
        "parameter": 102_440_608,
        "optimizer_state": 102_228_128,
        "input": 19_395_584,
        "temporary": 0,
        "activation": 2_592_465_920,
        "gradient": 67_858_432,
        "autograd_detail": 64_225_280,
        "unknown": 134_218_152,
        "buffer": 0,
        "communication": 0,
    }


def test_the_real_chrome_trace_has_its_known_values(workspace):
    steps = imported(workspace, sample("hta_nccl_rank1of2.pt.trace.json.gz"))
    gpu = [step for step in steps if step["device"] == "cuda:1"]
    assert [(step["rank"], step["step"]) for step in gpu] == [(1, number) for number in range(2, 7)]
    assert max(step["peak_bytes"] for step in gpu) == 6_629_508_096
    assert max(step["reserved_bytes"] for step in gpu) == 12_782_141_440
    assert workspace.query("compare", "test")["missing_ranks"] == [0]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("state", ["active_pending_free", "active_awaiting_free"])
def test_a_snapshot_of_any_protocol_gets_its_older_memory(workspace, protocol, state):
    path = write(workspace, "no-hint", gzip.compress(pickle.dumps(snapshot(state=state), protocol)))
    (step,) = imported(workspace, path)
    assert (step["device"], step["peak_bytes"], step["end_bytes"], step["complete"]) == (
        "cuda:1",
        1350,
        1050,
        True,
    )
    assert "rank" in step["provenance"]["not_known"]
    site = workspace.query("peak", "test")["sites"][0]
    assert (site["file"], site["line"], site["bytes"]) == ("/app/train.py", 7, 1000)


@pytest.mark.parametrize("pattern", ["rank{}_memory_snapshot.pickle", "snapshot_{}.pickle"])
def test_a_folder_with_a_file_per_rank_can_be_compared(workspace, pattern):
    for rank, size in [(0, 1000), (2, 1000), (10, 1000 + MIB)]:
        write(workspace, f"job/{pattern.format(rank)}", pickle.dumps(snapshot(size)))
    aggregator = workspace.serve("--data-dir", "remote")
    workspace.rankmem("import", "job", "--run", "test", "--aggregator", aggregator.address)
    (outlier,) = workspace.query("compare", "test", "--data-dir", "remote")["outliers"]
    assert (outlier["rank"], outlier["excess_bytes"], outlier["sites"][0]["line"]) == (10, MIB, 7)


def test_this_torchs_own_files_give_the_peak_that_rankmem_saw(workspace):
    script = workspace.script("""
        import torch
        from torch import nn
        from torch.profiler import profile

        with profile(profile_memory=True, record_shapes=True, with_stack=True) as profiler:
            model = nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 1))
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(2):
                optimizer.zero_grad()
                model(torch.ones(256, 64)).sum().backward()
                optimizer.step()
        profiler.export_chrome_trace("chrome.json")
        if hasattr(profiler, "export_memory_timeline"):
            profiler.export_memory_timeline("timeline.raw.json.gz", "cpu")
    """)
    workspace.record(*python(script), run="live")
    live = workspace.query("peak", "live")["step"]
    for path in [*workspace.folder.glob("*.raw.json.gz"), "chrome.json"]:
        (step,) = imported(workspace, path)
        assert step["peak_bytes"] == live["peak_bytes"]
        assert step["at_peak"]["parameter"] == live["at_peak"]["parameter"]
    assert step["at_peak"]["optimizer_state"] == live["at_peak"]["optimizer_state"]
    assert "Tanh_0" in [
        module["name"] for module in workspace.query("peak", "test", "--by", "module")["modules"]
    ]


def test_a_trace_from_2021_has_neither_addresses_nor_totals(workspace):
    events = [
        {
            "ph": "i",
            "name": "[memory]",
            "tid": "9",
            "ts": time,
            "args": {"Device Type": 1, "Device Id": 0, "Bytes": size},
        }
        for time, size in [(3, -512), (1, 512.0), (2, "1024"), (4, -2048)]
    ]
    (step,) = imported(
        workspace,
        write(
            workspace, "old.json", b"\xef\xbb\xbf" + json.dumps({"traceEvents": events}).encode()
        ),
    )
    assert (step["peak_bytes"], step["end_bytes"]) == (2048 + 1536, 1024)
    assert {"older memory", "categories"} <= set(step["provenance"]["not_known"])


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


PICKLE = pickle.dumps(snapshot())
BAD_FILES = {
    "empty": (b"", "empty"),
    "text": (b"hello", "not a recording, a CUDA snapshot"),
    "cut pickle": (PICKLE[:-40], "truncated"),
    "cut gzip": (gzip.compress(PICKLE)[:-40], "truncated"),
    "cut json": (b'{"traceEvents": [{"name": "]}', "truncated"),
    "two jsons": (b"[[1, 2, 3, 0]]\n[[1, 2, 3, 0]]", "more text after"),
    "code": (pickle.dumps({"segments": MakesAFolder()}), "would run code"),
    "old code": (pickle.dumps(MakesAFolder(), 2), "would run code"),
    "other pickle": (pickle.dumps({"epoch": 3}), "no segments"),
    "other json": (b'{"learning_rate": 3}', "neither"),
    "no memory": (b'{"traceEvents": [{"ph": "X"}]}', "profile_memory=True"),
    "no size": (
        b'{"traceEvents": [{"name": "[memory]", "args": {"Bytes": null}}]}',
        "number of Bytes",
    ),
    "bad row": (b"[[1, 2, 8, 0], [2, 9, 8, 0]]", "row 2"),
    "deep json": (b"[" * 100_000, "nests deeper"),
    "deep pickle": (b"\x80\x04]" + b"\x85" * 100_000 + b".", "nests deeper"),
    "absurd size": (b"[[1, 2, 9000000000000000000, 0]]", "limit of 4 TiB"),
}


@pytest.mark.parametrize(("content", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named_with_its_cause_and_leaves_no_run(workspace, content, cause):
    write(workspace, "job/rank0.pickle", PICKLE)
    write(workspace, "job/rank1.pickle", content)
    (line,) = workspace.rankmem("import", "job", "--run", "test", status=1).stderr.splitlines()
    assert "job/rank1.pickle" in line
    assert cause in line
    assert [path.name for path in workspace.folder.iterdir()] == ["job"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a_rank1", "b_rank1"], "both hold rank 1"),
        (["rank0", "other"], "its rank"),
        (["snapshot_step100", "snapshot_step200"], "its rank"),
    ],
)
def test_ranks_are_not_guessed(workspace, names, cause):
    paths = [write(workspace, name, PICKLE) for name in names]
    assert cause in workspace.rankmem("import", *paths, "--run", "test", status=1).stderr
