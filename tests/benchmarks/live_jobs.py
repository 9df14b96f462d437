"""Measures an aggregator whose ranks keep a pace, as those of real jobs do."""

import re
import statistics
import time

from benchmarks.processes import cpu_seconds, megabytes
from benchmarks.replays import comparer, finish, new_aggregator, record, replay, timed
from harness import reserve_address, wait_for

WARM_UP_STEPS = 8


def gauge(scrape, name):
    found = re.search(rf"^{name}{{.*}} (\S+)$", scrape, re.MULTILINE)
    return float(found[1]) if found else 0


def lag_of(scrape, statistic):
    return float(
        re.search(rf'rankmem_ranks_ingest_lag_seconds{{.*"{statistic}"}} (\S+)', scrape)[1]
    )


def have_caught_up(aggregator, ranks):
    time.sleep(1)
    scrape = aggregator.scrape()
    connected = gauge(scrape, "rankmem_connected_ranks")
    return connected == ranks and lag_of(scrape, "min") > 0 and lag_of(scrape, "max") < 2


def join(workspace, aggregator, process, ranks):
    """A rank has joined when its first steps, of which three are traced, are stored."""
    start = time.monotonic()

    def have_joined():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(1)
        with workspace.open_store() as store:
            question = "SELECT count(*) FROM ranks WHERE steps >= ?"
            return store.execute(question, [WARM_UP_STEPS]).fetchone()[0] == ranks

    wait_for(have_joined, 600)
    print(f"{ranks} ranks have joined in {time.monotonic() - start:.0f} s")
    wait_for(lambda: have_caught_up(aggregator, ranks), 600)
    print(
        f"they have caught up after {time.monotonic() - start:.0f} s, "
        f"with {megabytes(aggregator.process.pid, 'VmHWM'):.0f} MB at most"
    )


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
        "aggregator: {:.0f} MB, and {:.0%} of a core; replay: {:.0%}".format(
            megabytes(pids[0]), *shares
        )
    )
    print(f"CompareRanks: {percentiles(comparisons)}; scrape: {percentiles(scrapes)}")


def restart(workspace, killed, ranks):
    killed.process.kill()
    killed.process.wait()
    start = time.monotonic()
    aggregator = workspace.serve(listen=killed.address)
    wait_for(lambda: have_caught_up(aggregator, ranks), 500)
    print(
        f"after a SIGKILL, all have caught up in {time.monotonic() - start:.0f} s, "
        f"with {megabytes(aggregator.process.pid, 'VmHWM'):.0f} MB at most"
    )
    aggregator.process.kill()
    aggregator.process.wait()


def many_ranks(workspace, arguments):
    """All ranks start at once, with steps that repeat, and outlast a crash of the aggregator."""
    recording = record(workspace, arguments.layers)
    flags = [f"--ranks={arguments.ranks}", f"--pace={arguments.pace}", "--duration=30m"]
    with new_aggregator(workspace, listen=reserve_address()) as aggregator:
        process = replay(workspace, aggregator, recording, *flags)
        join(workspace, aggregator, process, arguments.ranks)
        watch(aggregator, process, arguments.seconds)
        print(
            f"store: {sum(file.stat().st_size for file in workspace.data.iterdir()) / 1e9:.1f} GB"
        )
        restart(workspace, aggregator, arguments.ranks)
        process.kill()


def count_rows(workspace):
    with workspace.open_store() as store:
        tables = store.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return sum(
            store.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for (name,) in tables
        )


def deletion(workspace, _arguments):
    """Shows how long a live run waits for its acknowledgements, alone and beside a deletion."""
    recording = record(workspace, layers=1)
    with new_aggregator(workspace) as aggregator:

        def start_live_run(name, seconds):
            flags = ["--ranks=8", "--pace=20", f"--duration={seconds}s"]
            return replay(workspace, aggregator, recording, *flags, run=name)

        finish(replay(workspace, aggregator, recording, "--ranks=64", "--steps=2700", "--vary"))
        rows = count_rows(workspace)
        print(f"Alone: {finish(start_live_run('alone', 10)).splitlines()[1]}")
        live = start_live_run("beside", 25)
        time.sleep(3)
        seconds = timed(workspace.rankmem, "delete", "load", "--aggregator", aggregator.address)
        print(f"Deleting {rows} rows took {seconds:.1f} s.")
        print(f"Meanwhile: {finish(live).splitlines()[1]}")
