"""Writes a small valid input of each kind, for the fuzzers to start from."""

import json
import pickle
import sys
from pathlib import Path

RECORDING = (Path(__file__).parents[1] / "fixtures/v1/recording.rankmem").read_bytes()

FRAMES = [
    {"filename": "??", "line": 0, "name": "at::_ops::mul_Tensor::call(at::Tensor const&)"},
    {"filename": "", "line": 0, "name": "torch::autograd::generated::MulBackward0::apply()"},
    {"filename": "/torch/optim/adam.py", "line": 3, "name": "step"},
]
BLOCK = {"size": 512, "requested_size": 4, "state": "active_allocated", "frames": FRAMES}
ACTIONS = ["segment_alloc", "alloc", "free_requested", "free_completed", "oom", "segment_free"]
SNAPSHOT = {
    "segments": [
        {"device": 0, "address": 2**40, "total_size": 1024, "blocks": [BLOCK], "id": (0, 0.5)}
    ],
    "device_traces": [
        [{"action": a, "addr": 7, "size": 9, "time_us": 1, "frames": FRAMES} for a in ACTIONS]
    ],
    "rankmem": {"rank": 1, "device": "cuda"},
}

SPANS = [
    ("user_annotation", "ProfilerStep#2"),
    ("python_function", "a.py(1): f"),
    ("python_function", "nn.Module: Linear_0"),
    ("cpu_op", "autograd::engine::evaluate_function: X"),
    ("cpu_op", "aten::mm"),
]
TOTALS = {"Device Type": 1, "Device Id": 0, "Addr": 5, "Total Allocated": 20, "Total Reserved": 64}
CHROME = {
    "distributedInfo": {"rank": 0, "world_size": 2},
    "baseTimeNanoseconds": 1,
    "traceEvents": [
        *(
            {"ph": "X", "cat": kind, "name": name, "tid": 1, "ts": 1.5, "dur": 9}
            for kind, name in SPANS
        ),
        *(
            {"name": "[memory]", "tid": 1, "ts": 3, "args": {"Bytes": size, **TOTALS}}
            for size in (8, -8)
        ),
    ],
}


def frames_of(recording):
    position = 12
    while position < len(recording):
        size = int.from_bytes(recording[position : position + 4], "little")
        yield recording[position + 8 : position + 8 + size]
        position += 8 + size


SEEDS = {
    "batch": [b"".join(frames_of(RECORDING))],  # messages in a row are one message
    "recording": [RECORDING],
    "pickle": [pickle.dumps(SNAPSHOT, protocol) for protocol in (2, 5)],
    "timeline": [
        b"[[-1,1,8,0],[5,2,4,7],[6,3,-4,7],[6,3,4,5],[7,4,-8,0]]",
        b"[[1],[[0,1,2,3,4,5,6,7,8]]]",
    ],
    "chrome": [json.dumps(CHROME).encode()],
}

if __name__ == "__main__":
    for kind, seeds in SEEDS.items():
        folder = Path(sys.argv[1], kind)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / f"seed-{number}").write_bytes(seed)
