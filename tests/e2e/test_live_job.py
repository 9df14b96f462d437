"""An aggregator with a job that is still running, as Prometheus and gRPC clients see it."""

import importlib
import json
import re

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from harness import EXECUTABLE, MIB, ROOT, parse_response, python, wait_for
from prometheus import Prometheus

RUN = 'a "live" run\\\n✓'
LAST_STEP = 5
OF_A_GPU_OR_A_LEAK = {
    "rankmem_reserved_bytes",
    "rankmem_largest_free_block_bytes",
    "rankmem_steps_left",
}

SCRIPT = """
    import os, time
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
    optimizer = torch.optim.Adam(model.parameters())
    extra = torch.empty(dist.get_rank() * 3 * 2**20, dtype=torch.uint8)
    for step in range(6):
        if step == 2:
            time.sleep(1)  # A thread of gloo frees the tensors with which DDP rebuilt its buckets.
            torch.empty(50 * 2**20, dtype=torch.uint8)
        optimizer.zero_grad()
        model(torch.randn(64, 256)).sum().backward()
        optimizer.step()
    deadline = time.monotonic() + 200
    while not os.path.exists("done") and time.monotonic() < deadline:
        time.sleep(0.05)
    dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def aggregator(shared_workspace):
    # The job's one saving, gradient_as_bucket_view, is small beside its spike.
    aggregator = shared_workspace.serve("--threshold", "saving=0.001")
    command = python(shared_workspace.script(SCRIPT), ranks=2)
    job = shared_workspace.start(
        EXECUTABLE, "run", "--run", RUN, "--aggregator", aggregator.address, "--", *command
    )
    wait_for(
        lambda: (
            len(re.findall(rf"rankmem_step_number{{.*}} {LAST_STEP}\b", aggregator.scrape())) == 2
        )
    )
    yield aggregator
    (shared_workspace.folder / "done").touch()
    assert job.wait() == 0


@pytest.fixture(scope="module")
def channel(aggregator):
    with grpc.insecure_channel(aggregator.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


@pytest.fixture(scope="module")
def call(shared_workspace, channel):
    """Calls QueryService through code that is generated from proto/ alone."""
    folder = shared_workspace.folder / "generated"
    folder.mkdir()
    protos = sorted((ROOT / "proto/rankmem/v1").glob("*.proto"))
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    shared_workspace.execute(
        *python("-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", *outputs, *protos)
    )
    with pytest.MonkeyPatch.context() as patch:
        # The generated package has the name of the real one.
        patch.setattr(importlib.import_module("rankmem"), "__path__", [str(folder / "rankmem")])
        messages = importlib.import_module("rankmem.v1.query_pb2")
        stub = importlib.import_module("rankmem.v1.query_pb2_grpc").QueryServiceStub(channel)

    def call(method, **fields):
        response = getattr(stub, method)(
            getattr(messages, f"{method}Request")(**fields), timeout=30
        )
        fields = MessageToDict(
            response, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )
        return parse_response(json.dumps(fields))

    return call


@pytest.fixture(scope="module")
def promql(shared_workspace, aggregator):
    return Prometheus(shared_workspace, aggregator.metrics_address).ask


def test_promql_gives_the_same_figures_as_grpc(promql, call):
    comparison = call("CompareRanks", run=RUN, step=LAST_STEP)
    peaks = {str(rank["rank"]): rank["peak_bytes"] for rank in comparison["ranks"]}
    assert promql('rankmem_step_peak_bytes{device="cpu"}') == peaks
    assert promql("sum by (rank) (rankmem_step_peak_category_bytes)") == peaks
    for rank in comparison["ranks"]:
        selector = f'{{rank="{rank["rank"]}"}}'
        assert promql(f"rankmem_step_peak_category_bytes{selector}", "category") == rank["at_peak"]
        assert promql(f"rankmem_step_phase_peak_bytes{selector}", "phase") == rank["phase_peaks"]
        duration = (rank["end_time_ns"] - rank["start_time_ns"]) / 1e9
        assert promql(f"rankmem_step_duration_seconds{selector}", "run") == {
            RUN: pytest.approx(duration)
        }
    assert promql("rankmem_step_peak_spread_bytes", "device_type") == {"cpu": 3 * MIB}
    assert comparison["spread"]["spread_bytes"] == 3 * MIB


def test_a_spike_between_two_scrapes_is_not_missed(promql, call):
    spikes = {
        str(r["rank"]): r["peak_bytes"] for r in call("CompareRanks", run=RUN, step=2)["ranks"]
    }
    assert min(spikes.values()) > 50 * MIB > max(promql("rankmem_step_peak_bytes").values())
    assert promql("rankmem_recent_peak_bytes") == promql("rankmem_run_peak_bytes") == spikes


def test_operators_see_the_state_of_the_job(promql):
    assert (
        promql("rankmem_connected_ranks", "run") == promql("rankmem_world_size", "run") == {RUN: 2}
    )
    assert promql("rankmem_step_number") == {"0": LAST_STEP, "1": LAST_STEP}
    assert promql("rankmem_lost_events_total") == {"0": 0, "1": 0}
    assert all(0 < lag < 60 for lag in promql("rankmem_ingest_lag_seconds").values())
    live = promql("rankmem_live_bytes")
    assert live["1"] - live["0"] == 3 * MIB


def test_promtool_finds_nothing_wrong_and_every_metric_is_documented(shared_workspace, aggregator):
    scrape = wait_for(lambda: "rankmem_saving_bytes" in (text := aggregator.scrape()) and text)
    verdict = shared_workspace.execute("promtool", "check", "metrics", stdin=scrape)
    assert verdict.stdout + verdict.stderr == ""
    documented = set(re.findall(r"`(rankmem_\w+)`", (ROOT / "docs/metrics.md").read_text()))
    assert set(re.findall(r"# TYPE (rankmem_\w+)", scrape)) == documented - OF_A_GPU_OR_A_LEAK


def test_a_generated_client_gets_the_same_comparison_as_the_cli(shared_workspace, aggregator, call):
    comparison = call("CompareRanks", run=RUN)
    assert comparison["outliers"][0]["excess_bytes"] == 3 * MIB
    assert shared_workspace.query("compare", RUN, "--aggregator", aggregator.address) == comparison
    assert shared_workspace.query("compare", RUN) == comparison  # from the directory, while in use


def test_an_unknown_run_has_the_canonical_code(call):
    with pytest.raises(grpc.RpcError) as error:
        call("ListSteps", run="absent")
    assert error.value.code() == grpc.StatusCode.NOT_FOUND


@pytest.mark.parametrize("service", ["rankmem.v1.IngestService", "rankmem.v1.QueryService"])
def test_health_and_reflection_know_the_service(channel, service):
    health = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    assert service in ProtoReflectionDescriptorDatabase(channel).get_services()
