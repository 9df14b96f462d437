"""The CUDA hook's translation, on what a real allocator wrote. No GPU takes part."""

import pickle

import pytest

from harness import PROGRAMS, sample

FEED = PROGRAMS / "feed_cuda_trace"
pytestmark = pytest.mark.skipif(not FEED.exists(), reason="this torch has no CUDA")


def state_before_the_trace(snapshot):
    """Undoes the trace on the final segments. Returns the segments' sizes and the blocks in use."""
    segments = {segment["address"]: segment["total_size"] for segment in snapshot["segments"]}
    blocks = {
        block["address"]: block["requested_size"]
        for segment in snapshot["segments"]
        for block in segment["blocks"]
        if block["state"] != "inactive"
    }
    for entry in reversed(snapshot["device_traces"][0]):
        if entry["action"] in ("alloc", "segment_alloc"):
            del (blocks if entry["action"] == "alloc" else segments)[entry["addr"]]
        elif entry["action"] in ("free_completed", "segment_free"):
            (blocks if entry["action"] == "free_completed" else segments)[entry["addr"]] = entry[
                "size"
            ]
    return segments, blocks


def lines_for(snapshot):
    segments, blocks = state_before_the_trace(snapshot)
    for start, size in segments.items():
        yield f"segment {start} {size}"
        position = start
        for address in sorted(a for a in blocks if start <= a < start + size):
            yield f"block {address - position} 0 0"
            yield f"block {blocks[address]} {blocks[address]} 1"
            position = address + blocks[address]
    yield "attach"
    for entry in snapshot["device_traces"][0]:
        yield f"{entry['action']} {entry['addr']} {entry['size']}"


def feed(workspace, lines):
    workspace.record(FEED, stdin="\n".join(lines))
    return workspace.query("steps", "test", "--device", "cuda:0")["steps"]


def test_a_real_snapshot_gives_its_known_peak(workspace):
    snapshot = pickle.loads(sample("lm_medium_ctx128_train.pickle").read_bytes())
    before, trace, after = feed(workspace, lines_for(snapshot))
    assert before["end_bytes"] == 5_095_321_600
    assert trace["peak_bytes"] == 7_013_335_044
    assert trace["complete"]
    assert after["reserved_bytes"] == 7_235_174_400


def test_a_block_is_in_use_until_its_free_completes(workspace):
    lines = [
        "alloc 4096 100",
        "free_requested 4096 100",
        "alloc 8192 30",
        "free_completed 4096 100",
    ]
    step, _ = feed(workspace, lines)
    assert (step["peak_bytes"], step["end_bytes"]) == (130, 30)


def test_expandable_segments_and_failures_are_followed(workspace):
    lines = [
        "segment_map 0 4000",
        "segment_map 4000 2000",
        "alloc 16 70",
        "segment_unmap 4000 2000",
        "oom 0 9999",
    ]
    step, after = feed(workspace, lines)
    assert (step["reserved_bytes"], after["reserved_bytes"]) == (6000, 4000)
    assert (step["failed_allocation"]["bytes"], step["failed_allocation"]["live_bytes"]) == (
        9999,
        70,
    )
