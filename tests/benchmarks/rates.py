"""Measures how many events the aggregator stores per CPU second, when they come without a pause."""

import contextlib
import os
import statistics
import time
from dataclasses import dataclass

from benchmarks.processes import cpu_seconds, cpu_seconds_of_thread, megabytes
from benchmarks.replays import (
    comparer,
    finish,
    new_aggregator,
    number_in,
    record,
    record_experts,
    record_fine_tune,
    replay,
    timed,
)


@dataclass(frozen=True)
class Cost:
    report: str
    wall_seconds: float
    cpu_seconds: float
    serial_seconds: float  # of the ingest thread, whose work no other core can share
    megabytes: float
    stored_bytes: int

    @property
    def events(self):
        return number_in(self.report, "{} events of")

    def __str__(self):
        return (
            f"{self.events / self.cpu_seconds / 1e6:.1f} million events per CPU second; "
            f"{number_in(self.report, 'at {} bytes each')} bytes for an event on the wire, and "
            f"{self.stored_bytes / self.events:.2f} on disk; "
            f"{number_in(self.report, '{} batches')} batches for a step; {self.megabytes:.0f} MB"
        )


def measure(workspace, aggregator, recording, *flags):
    start = time.monotonic()
    report = finish(replay(workspace, aggregator, recording, *flags))
    wall_seconds, pid = time.monotonic() - start, aggregator.process.pid
    with workspace.open_store() as store:
        question = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        (stored_bytes,) = store.execute(question).fetchone()
    seconds = (wall_seconds, cpu_seconds(pid), cpu_seconds_of_thread(pid, "ingest"))
    return Cost(report, *seconds, megabytes(pid, "VmHWM"), stored_bytes)


def cost_of(workspace, recording, *flags):
    with new_aggregator(workspace) as aggregator:
        return measure(workspace, aggregator, recording, *flags)


def throughput(workspace, _arguments):
    """Eight ranks, with a transformer's 10,000 events a step and with two jobs that vary."""
    transformer = record(workspace)
    for name, recording, flags in [
        ("Steps that vary", transformer, ["--steps=1000", "--vary"]),
        ("Steps that repeat", transformer, ["--steps=5000"]),
        ("A mixture of experts", record_experts(workspace), ["--steps=1000"]),
        ("A fine-tune on texts of varying length", record_fine_tune(workspace), ["--steps=1000"]),
    ]:
        print(f"{name}: {cost_of(workspace, recording, '--ranks=8', *flags)}")


def short_run(workspace, _arguments):
    """A run in which connecting and the three traced steps are much of the work."""
    cost = cost_of(workspace, record(workspace), "--ranks=1024", "--steps=22", "--vary")
    print(f"22 steps that vary, on 1,024 ranks: {cost}")


@contextlib.contextmanager
def confined_to(cores):
    """The processes that start within this block run on only so many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def cores(workspace, _arguments):
    """The replay may run on any core, so with all of them it takes some from the aggregator."""
    recording, available = record(workspace), len(os.sched_getaffinity(0))
    first_rate = None
    for count in sorted({available, *(2**power for power in range(available.bit_length()))}):
        with contextlib.ExitStack() as stack:
            with confined_to(count):
                aggregator = stack.enter_context(new_aggregator(workspace, f"--threads={count}"))
            flags = [f"--ranks={max(16, 2 * available)}", "--steps=1000", "--vary"]
            cost = measure(workspace, aggregator, recording, *flags)
        rate = cost.events / cost.wall_seconds
        first_rate = first_rate or rate
        print(
            f"{count} of {available} cores: {rate / 1e6:.1f} million events a second, which is "
            f"{rate / first_rate:.2f} times one core's; the aggregator kept "
            f"{cost.cpu_seconds / cost.wall_seconds:.2f} cores busy, and "
            f"{cost.serial_seconds / cost.cpu_seconds:.0%} of its work was serial"
        )


def growth(workspace, _arguments):
    """The cost of ten times the ranks, the steps, and the events of a step."""
    base = None
    for name, ranks, steps, layers in [
        ("base", 8, 300, 6),
        ("ranks", 80, 300, 6),
        ("steps", 8, 3000, 6),
        ("events", 8, 300, 60),
    ]:
        flags = [f"--ranks={ranks}", f"--steps={steps}", "--vary"]
        with new_aggregator(workspace) as aggregator:
            cost = measure(workspace, aggregator, record(workspace, layers), *flags)
            with comparer(aggregator, step=20) as compare:
                query = statistics.median(timed(compare) for _ in range(21))
        base = base or cost
        print(
            f"{name:<7}{cost.events / base.events:>5.1f} times the events,"
            f"{cost.cpu_seconds / base.cpu_seconds:>5.1f} times the CPU; "
            f"one step's comparison takes {1000 * query:.1f} ms"
        )
