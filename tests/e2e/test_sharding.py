"""The shipped HAProxy configuration, before two aggregators that one Prometheus scrapes."""

import os
import shutil
import socket

import pytest

from faults.jobs import Job, figures
from harness import ROOT, reserve_address, wait_for
from prometheus import Prometheus

HAPROXY = shutil.which("haproxy", path=os.environ["PATH"] + ":/usr/sbin")
pytestmark = pytest.mark.skipif(HAPROXY is None, reason="haproxy is not installed")


@pytest.fixture
def shards(workspace):
    return [workspace.serve("--data-dir", name, listen=reserve_address()) for name in "ab"]


@pytest.fixture
def proxy(workspace, shards):
    address = reserve_address()
    variables = {f"RANKMEM_SHARD_{n}": shard.address for n, shard in enumerate(shards, 1)}
    variables |= {"RANKMEM_PROXY": address, "RANKMEM_PROXY_CONNECTIONS": "200"}
    process = workspace.start(HAPROXY, "-db", "-f", ROOT / "deploy/haproxy.cfg", env=variables)

    def listens():
        assert process.poll() is None, process.communicate()[1]
        with socket.socket() as trial:
            return trial.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0

    wait_for(listens)
    return address


def runs_at(workspace, shard):
    return {
        run["name"]: run for run in workspace.query("runs", "--aggregator", shard.address)["runs"]
    }


def test_each_run_lands_whole_on_one_aggregator_where_queries_find_it(workspace, shards, proxy):
    names = [f"run {number} ✓, or/so" for number in range(12)]
    recording = ROOT / "tests/fixtures/v1/recording.rankmem"
    for name in names:
        workspace.rankmem("replay", recording, "--ranks=6", "--run", name, "--aggregator", proxy)

    first, second = (runs_at(workspace, shard) for shard in shards)
    assert 0 < len(first) < len(names)
    assert sorted([*first, *second]) == sorted(names)
    for name in names:
        assert len(workspace.query("compare", name, "--aggregator", proxy)["ranks"]) == 6
    prometheus = Prometheus(workspace, *(shard.metrics_address for shard in shards))
    assert prometheus.ask("count by (run) (rankmem_step_peak_bytes)", "run") == dict.fromkeys(
        names, 6
    )


def test_when_an_aggregator_dies_its_run_goes_on_at_the_other_and_stays_there(
    workspace, shards, proxy
):
    job = Job(workspace, proxy)
    (home,) = wait_for(
        lambda: [s for s in shards if runs_at(workspace, s).get(job.run, {}).get("steps", 0) > 10]
    )
    (other,) = (shard for shard in shards if shard is not home)
    home.process.kill()
    home.process.wait()
    job.wait_for_more(20, "--aggregator", other.address)

    home_directory = "ab"[shards.index(home)]
    back = workspace.serve("--data-dir", home_directory, listen=home.address)
    # Once the proxy uses it again, calls that name no run reach it too.
    wait_for(
        lambda: (
            workspace.query("runs", "--aggregator", proxy)["runs"][0]
            == runs_at(workspace, back)[job.run]
        )
    )
    job.finish()

    calm = job.undisturbed()
    before = figures(workspace, job.run, "--aggregator", back.address)
    after = figures(workspace, job.run, "--aggregator", proxy)
    assert (before | after).keys() == calm.keys()
    assert max(after) == max(calm)
    assert sum(not step["complete"] for step in after.values()) <= 1
    for number, step in (before | after).items():
        assert not step["complete"] or step["peak_bytes"] == calm[number]["peak_bytes"]
