"""Measures the aggregator under `rankmem replay`, on loopback and on the same cores."""

import argparse
import contextlib
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import grpc

from benchmarks.processes import cpu_seconds, megabytes
from harness import EXECUTABLE, Workspace, python, reserve_address, wait_for

TRAINING = """
    import sys, torch

    torch.set_num_threads(1)
    depth = int(sys.argv[1])
    layers = (torch.nn.TransformerEncoderLayer(16, 2, 64, batch_first=True) for _ in range(depth))
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(10):
        optimizer.zero_grad()
        model(torch.randn(2, 8, 16)).square().mean().backward()
        optimizer.step()
"""
LAYERS = 21  # which makes 10,000 events a step


def record(workspace, layers=LAYERS):
    folder = workspace.folder / f"recording-{layers}"
    if not folder.exists():
        workspace.rankmem(
            "run", "--record", folder, "--", *python(workspace.script(TRAINING), str(layers))
        )
    return folder


def replay(workspace, aggregator, recording, *flags, run="load"):
    command = [
        EXECUTABLE,
        "replay",
        recording,
        f"--run={run}",
        f"--aggregator={aggregator.address}",
        *flags,
    ]
    return workspace.start(*command)


def finish(process):
    report, errors = process.communicate()
    assert process.returncode == 0, errors
    return report.strip()


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


@contextlib.contextmanager
def comparer(aggregator, step=None):
    """Gives a function that calls CompareRanks, and does not decode the answer."""
    request = b"\x0a\x04load" + (b"" if step is None else bytes([0x18, step]))
    with grpc.insecure_channel(
        aggregator.address, [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    ) as channel:
        call = channel.unary_unary("/rankmem.v1.QueryService/CompareRanks")
        yield lambda: call(request, timeout=60)


def cost_of(workspace, ranks, steps, layers):
    """Of steps that never repeat: the aggregator's CPU seconds, its events, and a query's time."""
    recording = record(workspace, layers)
    aggregator = workspace.serve("--data-dir", f"data-{time.monotonic_ns()}")
    report = finish(
        replay(workspace, aggregator, recording, f"--ranks={ranks}", f"--steps={steps}", "--vary")
    )
    seconds = cpu_seconds(aggregator.process.pid)
    with comparer(aggregator, step=20) as compare:
        query = statistics.median(timed(compare) for _ in range(21))
    aggregator.process.terminate()
    return seconds, report, query


def events_in(report):
    return int(re.search(r"(\d+) events", report)[1])


def throughput(workspace, _arguments):
    seconds, report, _ = cost_of(workspace, 8, 1000, LAYERS)
    print(
        f"{report}\nThat is {events_in(report) / seconds / 1e6:.1f} million events per CPU second."
    )


def growth(workspace, _arguments):
    base = None
    for name, size in [
        ("base", (8, 300, 6)),
        ("ranks", (80, 300, 6)),
        ("steps", (8, 3000, 6)),
        ("events", (8, 300, 60)),
    ]:
        seconds, report, query = cost_of(workspace, *size)
        base = base or (seconds, events_in(report))
        print(
            f"{name:<7}{events_in(report) / base[1]:>5.1f} times the events,"
            f"{seconds / base[0]:>5.1f} times the CPU; "
            f"one step's comparison takes {1000 * query:.1f} ms"
        )


def gauge(scrape, name):
    found = re.search(rf"^{name}{{.*}} (\S+)$", scrape, re.MULTILINE)
    return float(found[1]) if found else 0


def lag_of(scrape, statistic):
    return float(
        re.search(rf'rankmem_ranks_ingest_lag_seconds{{.*"{statistic}"}} (\S+)', scrape)[1]
    )


def wait_until_all_have_joined(aggregator, process, ranks):
    def joined():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(1)
        return gauge(aggregator.scrape(), "rankmem_connected_ranks") == ranks

    wait_for(joined, 1800)
    time.sleep(3)


def percentiles(seconds):
    worst = statistics.quantiles(seconds, n=100, method="inclusive")[98]
    return f"median {1000 * statistics.median(seconds):.0f} ms, p99 {1000 * worst:.0f} ms"


def watch(aggregator, process, seconds):
    pids = (aggregator.process.pid, process.pid)
    cpu_before, start = [cpu_seconds(pid) for pid in pids], time.monotonic()
    comparisons, scrapes, lags = [], [], []
    with comparer(aggregator) as compare:
        while time.monotonic() - start < seconds:
            comparisons.append(timed(compare))
            scrapes.append(timed(lambda: lags.append(lag_of(aggregator.scrape(), "max"))))
            time.sleep(1)
    shares = [
        (cpu_seconds(pid) - before) / (time.monotonic() - start)
        for pid, before in zip(pids, cpu_before, strict=True)
    ]
    lost = gauge(aggregator.scrape(), "rankmem_run_lost_events_total")
    print(
        f"{lost:.0f} events lost; the highest lag of any rank in any scrape was {max(lags):.2f} s"
    )
    print(
        "aggregator: {:.0f} MB at most, and {:.0%} of a core; replay: {:.0%}".format(
            megabytes(pids[0], "VmHWM"), *shares
        )
    )
    print(f"CompareRanks: {percentiles(comparisons)}; scrape: {percentiles(scrapes)}", flush=True)


def restart(workspace, aggregator, ranks):
    aggregator.process.kill()
    aggregator.process.wait()
    start = time.monotonic()
    aggregator = workspace.serve(listen=aggregator.address)

    def caught_up():
        time.sleep(0.5)
        scrape = aggregator.scrape()
        connected = gauge(scrape, "rankmem_connected_ranks")
        return connected == ranks and lag_of(scrape, "min") > 0 and lag_of(scrape, "max") < 2

    wait_for(caught_up, 500)
    print(
        f"after a SIGKILL, all have caught up in {time.monotonic() - start:.0f} s, "
        f"with {megabytes(aggregator.process.pid, 'VmHWM'):.0f} MB at most"
    )


def many_ranks(workspace, arguments):
    aggregator = workspace.serve(listen=reserve_address())
    flags = [
        f"--ranks={arguments.ranks}",
        f"--pace={arguments.pace}",
        f"--duration={arguments.seconds + 600}s",
    ]
    recording = record(workspace, arguments.layers)
    start = time.monotonic()
    process = replay(workspace, aggregator, recording, *flags)
    wait_until_all_have_joined(aggregator, process, arguments.ranks)
    print(f"{arguments.ranks} ranks have joined in {time.monotonic() - start:.0f} s", flush=True)
    watch(aggregator, process, arguments.seconds)
    print(
        f"store: {sum(file.stat().st_size for file in workspace.data.iterdir()) / 1e9:.1f} GB",
        flush=True,
    )
    restart(workspace, aggregator, arguments.ranks)


def count_rows(workspace):
    with workspace.open_store() as store:
        tables = store.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return sum(
            store.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for (name,) in tables
        )


def deletion(workspace, _arguments):
    """Shows how long a live run waits for its acknowledgements, alone and beside a deletion."""
    aggregator, recording = workspace.serve(), record(workspace, layers=1)

    def start_live_run(name):
        flags = ["--ranks=8", "--pace=20", "--duration=30s"]
        return replay(workspace, aggregator, recording, *flags, run=name)

    finish(replay(workspace, aggregator, recording, "--ranks=64", "--steps=2700", "--vary"))
    rows = count_rows(workspace)
    print(f"Alone: {finish(start_live_run('alone')).splitlines()[1]}")
    live = start_live_run("beside")
    time.sleep(3)
    start = time.monotonic()
    workspace.rankmem("delete", "load", "--aggregator", aggregator.address)
    print(f"Deleting {rows} rows took {time.monotonic() - start:.1f} s.")
    print(f"Meanwhile: {finish(live).splitlines()[1]}")


def main():
    parts = {part.__name__: part for part in (throughput, growth, deletion, many_ranks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--ranks", type=int, default=4096)
    parser.add_argument("--pace", default="1", help="steps a second")
    parser.add_argument("--layers", type=int, default=LAYERS)
    parser.add_argument("--seconds", type=int, default=300)
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(Workspace(Path(folder))) as workspace,
        ):
            parts[name](workspace, arguments)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
