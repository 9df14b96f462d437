"""The host's breakdown, and the findings among the metrics, of real processes."""

import re
import resource
import types

import pytest

from harness import MIB, python, wait_for

# The worker shares 200 MiB with the rank, and has 50 of its own.
SCRIPT = """
    import os, sys, time
    import rankmem, torch

    rankmem.start(sys.argv[1], "test")
    tensor = torch.ones(200 * 2**20, dtype=torch.uint8)
    if os.fork() == 0:
        own = b"x" * (50 * 2**20)
        print("ready", flush=True)
        time.sleep(200)
        os._exit(0)
    kept = []
    for line in sys.stdin:
        kept.append(torch.ones(2**20, dtype=torch.uint8))
        rankmem.step()
"""


@pytest.fixture(scope="module")
def job(shared_workspace):
    script = shared_workspace.script(SCRIPT)
    process = shared_workspace.start(*python(script, shared_workspace.aggregator.address))
    assert process.stdout.readline() == "ready\n"

    def take_steps_until(condition):
        def holds():
            print(file=process.stdin, flush=True)
            return condition()

        return wait_for(holds)

    take_steps_until(
        lambda: any(run["steps"] > 20 for run in shared_workspace.query("runs")["runs"])
    )
    return types.SimpleNamespace(pid=process.pid, take_steps_until=take_steps_until)


def test_the_process_adds_up_and_a_workers_shared_pages_count_once(shared_workspace, job):
    step = shared_workspace.steps()[-1]
    usage = step["host_usage"]
    with open(f"/proc/{job.pid}/statm") as statm:
        resident = int(statm.read().split()[1]) * resource.getpagesize()
    assert usage["process_bytes"] == pytest.approx(resident, abs=8 * MIB)
    assert usage["tensor_bytes"] == step["end_bytes"] == (201 + step["step"]) * MIB
    assert usage["pinned_bytes"] == 0
    assert usage["tensor_bytes"] + usage["rest_bytes"] == usage["process_bytes"]
    assert usage["workers"] == 1
    assert 50 * MIB < usage["workers_bytes"] < 70 * MIB
    assert usage["process_bytes"] / 2 < usage["limit_used_bytes"] < usage["limit_bytes"]


def test_findings_are_counted_among_the_metrics_while_the_job_runs(shared_workspace, job):
    def scrape_with_a_leak():
        text = shared_workspace.aggregator.scrape()
        return 'rankmem_problems{run="test",kind="leak"} 1' in text and text

    scrape = job.take_steps_until(scrape_with_a_leak)
    assert 'rankmem_problems{run="test",kind="spike"} 0' in scrape
    steps_left = float(re.search(r'rankmem_steps_left{run="test"} (\S+)', scrape)[1])
    usage = shared_workspace.steps()[-1]["host_usage"]
    assert 0 < steps_left * MIB < usage["limit_bytes"]
