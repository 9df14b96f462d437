"""Measures `rankmem import` on each real sample, and on ten of it in a row."""

import gzip
import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import EXECUTABLE, SAMPLES

# A child's peak memory starts at its parent's, so a small process in between does the measuring.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{usage.ru_utime + usage.ru_stime:.2f} s | {usage.ru_maxrss / 1000:.0f} MB")
"""


def repeat_snapshot(content, times):
    snapshot = pickle.loads(content)
    for copy in range(1, times):
        for entry in pickle.loads(content)["device_traces"][0]:
            entry["addr"] += copy * 2**40
            entry["time_us"] += copy * 10**7
            snapshot["device_traces"][0].append(entry)
    return pickle.dumps(snapshot)


def repeat_raw_timeline(content, times):
    rows = json.loads(gzip.decompress(content))
    copies = ([time + copy * 10**10, *rest] for copy in range(times) for time, *rest in rows)
    return json.dumps(list(copies)).encode()


def repeat_chrome_trace(content, times):
    trace = json.loads(gzip.decompress(content))
    events = trace["traceEvents"]
    trace["traceEvents"] = [
        {**event, "ts": event["ts"] + copy * 10**7} for copy in range(times) for event in events
    ]
    return json.dumps(trace).encode()


def main():
    for name, repeat in [
        ("lm_medium_ctx128_train.pickle", repeat_snapshot),
        ("hta_memory_timeline.raw.json.gz", repeat_raw_timeline),
        ("hta_nccl_rank1of2.pt.trace.json.gz", repeat_chrome_trace),
    ]:
        if not (SAMPLES / name).exists():
            print(f"{name} is absent; RANKMEM_SAMPLES names the folder of GPU recordings")
            continue
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder, "capture")
                size = file.write_bytes(repeat((SAMPLES / name).read_bytes(), times))
                print(f"{name} | {times} | {size / 1e6:.1f} MB | ", end="", flush=True)
                command = [EXECUTABLE, "import", file, "--run", "test", "--data-dir", folder]
                subprocess.run([sys.executable, "-c", MEASURE, *command], check=True)


if __name__ == "__main__":
    main()
