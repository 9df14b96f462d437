"""Measures the report of a huge run: the time to write it, its size, and the time to open it.

Ingesting so many steps would take hours. So the first are replayed from a recording of real
training, and the others are made up in the store, as summaries whose detail has been deleted.
"""

import argparse
import contextlib
import statistics
import tempfile
from pathlib import Path

from benchmarks.replays import finish, record, replay, timed
from browser import chromium, opened
from harness import Workspace

REPLAYED_STEPS = 200
# A Step of only a peak of 1,000,000 bytes, all of them activations.
SUMMARY = b"\x22\x03cpu\x28\xc0\x84\x3d\x38\x01\x42\x04\x40\xc0\x84\x3d"


def lengthen(store, steps):
    store.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000"
    )
    for step in range(REPLAYED_STEPS + 1, steps):
        store.execute(
            "INSERT INTO steps SELECT attempt, ?, rank, 0, 1000, 0, ? FROM ranks", (step, SUMMARY)
        )
    store.commit()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=100_000)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Workspace(Path(folder))) as workspace,
    ):
        aggregator = workspace.serve()
        flags = [f"--ranks={arguments.ranks}", f"--steps={REPLAYED_STEPS}"]
        finish(replay(workspace, aggregator, record(workspace, layers=2), *flags))
        aggregator.process.terminate()
        aggregator.process.wait()
        with workspace.open_store() as store:
            lengthen(store, arguments.steps)
        file = workspace.folder / "report.html"
        seconds = timed(workspace.rankmem, "report", "load", "--output", file)
        print(f"written in {seconds:.0f} s: {file.stat().st_size / 1e6:.1f} MB")
        times = []
        with chromium() as browser:
            for _ in range(5):
                with opened(browser, file) as page:
                    times.append(page.evaluate("performance.now()") / 1000)  # since the navigation
        print(f"drawn in {statistics.median(times):.2f} s; the first time in {times[0]:.2f} s")


if __name__ == "__main__":
    main()
