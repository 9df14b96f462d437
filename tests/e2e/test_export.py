import collections
import csv
import gzip
import itertools
import json
import pickle
import pickletools

import pytest
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as perfetto
from torch.cuda import _memory_viz

from harness import python

RUN = '=HYPERLINK("x", "y")'
TORCH_CATEGORIES = [
    "parameter",
    "optimizer_state",
    "input",
    "temporary",
    "activation",
    "gradient",
    "autograd_detail",
    "unknown",
]

SCRIPT = """
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    model = torch.nn.ModuleDict({"@SUM(1)": torch.nn.Linear(64, 512), "out": torch.nn.Tanh()})
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(5):
        optimizer.zero_grad()
        model["out"](model["@SUM(1)"](torch.ones(8 + 120 * dist.get_rank(), 64))).sum().backward()
        dist.barrier()
        optimizer.step()
    dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def job(shared_workspace):
    job = shared_workspace
    job.record(*python(job.script(SCRIPT), ranks=2), run=RUN)
    job.peak = job.query("peak", RUN)["step"]
    return job


def export(job, kind, *flags, name=None):
    job.rankmem("export", RUN, "--format", kind, "--output", name or kind, *flags)
    return (job.folder / (name or kind)).read_bytes()


def test_the_timeline_has_torchs_columns_and_the_peak(job):
    times, sizes = json.loads(export(job, "timeline"))
    assert times == sorted(times)
    assert len(times) == len(sizes)
    assert max(sizes, key=sum) == [0, *(job.peak["at_peak"][name] for name in TORCH_CATEGORIES)]


def test_one_steps_raw_timeline_begins_with_what_is_older(job):
    rows = json.loads(
        gzip.decompress(export(job, "raw", "--rank", 0, "--step", 4, name="raw.json.gz"))
    )
    before, step = job.steps(RUN)[3:5]
    assert (
        sum(size for time, action, size, _ in rows if (time, action) == (-1, 1))
        == before["end_bytes"]
    )
    assert max(itertools.accumulate(row[2] for row in rows)) == step["peak_bytes"]
    assert sum(size for *_, size, category in rows if category == 5) == step["at_end"]["gradient"]
    assert step["start_time_ns"] <= rows[-1][0] <= step["end_time_ns"]


def test_the_snapshot_is_one_that_torchs_tools_take(job):
    content = export(job, "snapshot", "--step", 4)
    # The viewer's reader has no others.
    assert {opcode.name for opcode, *_ in pickletools.genops(content)} <= {
        "PROTO",
        "STOP",
        "EMPTY_DICT",
        "EMPTY_LIST",
        "SETITEM",
        "APPEND",
        "BININT",
        "LONG1",
        "BINUNICODE",
        "MEMOIZE",
        "LONG_BINGET",
    }
    assert content[:2] == b"\x80\x04"
    snapshot = pickle.loads(content)
    assert "unknown" in {entry["category"] for entry in snapshot["device_traces"][0]}
    assert (
        sum(segment["total_size"] for segment in snapshot["segments"])
        == job.steps(RUN, rank=1)[4]["end_bytes"]
    )
    assert f"segments: {len(snapshot['segments'])}" in _memory_viz.segsum(snapshot)
    assert "cudaMalloc" in _memory_viz.trace(snapshot)


@pytest.mark.parametrize("kind", ["snapshot", "raw", "timeline"])
def test_an_export_imports_as_the_same_peak(job, kind):
    export(job, kind, "--step", job.peak["step"])
    job.rankmem("import", kind, "--run", kind)
    again = job.query("peak", kind)["step"]
    assert (again["peak_bytes"], again["at_peak"]) == (job.peak["peak_bytes"], job.peak["at_peak"])


def test_perfettos_own_classes_find_all_ranks_on_one_clock(job):
    trace = perfetto.Trace.FromString(export(job, "perfetto"))
    tracks = {
        p.track_descriptor.uuid: p.track_descriptor
        for p in trace.packet
        if p.HasField("track_descriptor")
    }
    events = collections.defaultdict(list)
    for packet in trace.packet:
        if packet.HasField("track_event"):
            track = tracks[packet.track_event.track_uuid]
            rank = int(tracks[track.parent_uuid].process.process_name.split()[1])
            is_point = packet.track_event.type == perfetto.TrackEvent.TYPE_COUNTER
            assert is_point == (track.counter.unit == perfetto.CounterDescriptor.UNIT_SIZE_BYTES)
            events[rank, track.name].append((packet.timestamp, packet.track_event))

    for rank in range(2):
        steps = job.query("steps", RUN, "--rank", rank)["steps"]
        assert max(event.counter_value for _, event in events[rank, "cpu"]) == max(
            s["peak_bytes"] for s in steps
        )
        assert [event.name for _, event in events[rank, "steps"]][::2] == [
            f"step {n}" for n in range(6)
        ]
        assert "aten::addmm" in {event.name for _, event in events[rank, "thread 0"]}
        slices = collections.Counter(event.type for _, event in events[rank, "thread 0"])
        assert (
            slices[perfetto.TrackEvent.TYPE_SLICE_BEGIN]
            == slices[perfetto.TrackEvent.TYPE_SLICE_END]
        )
    # The barrier: no rank ends a step before the other has begun it.
    ours, theirs = ([time for time, _ in events[rank, "steps"]] for rank in range(2))
    for begin in range(0, 10, 2):
        assert max(ours[begin], theirs[begin]) < min(ours[begin + 1], theirs[begin + 1])


def test_the_csv_has_every_step_and_no_formula(job):
    rows = list(csv.DictReader(export(job, "csv").decode().splitlines()))
    steps = job.query("steps", RUN)["steps"]
    assert [(int(row["peak_bytes"]), int(row["gradient"])) for row in rows] == [
        (step["peak_bytes"], step["at_peak"]["gradient"]) for step in steps
    ]
    assert {row["run"] for row in rows} == {f"'{RUN}"}
    assert "'@SUM(1)" in {row["site_module"] for row in rows}


def test_a_failed_export_leaves_the_old_file_alone(job):
    (job.folder / "kept").write_text("old")
    assert (
        "no step 99"
        in job.rankmem(
            "export", RUN, "--step", 99, "--format", "csv", "-o", "kept", status=1
        ).stderr
    )
    assert [path.read_text() for path in job.folder.glob("kept*")] == ["old"]
    assert (
        "absent/file"
        in job.rankmem("export", RUN, "--format", "csv", "-o", "absent/file", status=1).stderr
    )
