import dataclasses
import json

import pytest

import forked
from harness import EXECUTABLE, TESTS, line_of, python
from rankmem.query import Client, QueryError

PROGRAM = TESTS / "programs/uneven.py"
RUN = "--json 12; $(name)"
LEAK_BYTES = 2**18
PARAMETER_BYTES = 4 * (513 * 1024 + 1025 * 8)


@pytest.fixture(scope="module")
def recorded(shared_workspace):
    forked.record(shared_workspace, PROGRAM, run=RUN, ranks=2)
    return shared_workspace


@pytest.fixture(params=["aggregator", "data_dir"])
def client(request, recorded, monkeypatch):
    monkeypatch.setenv("RANKMEM_EXECUTABLE", EXECUTABLE)
    return (
        Client(recorded.aggregator.address)
        if request.param == "aggregator"
        else Client(data_dir=recorded.data)
    )


def test_steps_are_plain_records_with_numbers(client):
    (run,) = client.runs()
    assert (run.name, run.ranks, run.steps) == (RUN, 2, 20)
    step, last = client.steps(RUN, rank=1, first_step=19)
    assert (step.step, step.finished, last.finished, step.reserved_bytes) == (19, True, False, None)
    assert (
        json.loads(json.dumps(dataclasses.asdict(step)))["at_peak"]["parameter"] == PARAMETER_BYTES
    )
    assert step.metrics()["memory/peak_bytes"] == run.peak_bytes == sum(step.at_peak.values())
    assert "memory/reserved_bytes" not in step.metrics()


def test_the_leak_has_its_rank_and_line_in_every_answer(client):
    line = line_of(PROGRAM, "# the leak")
    (outlier,) = client.compare(RUN, step=10).outliers
    assert (outlier.rank, outlier.excess_bytes, outlier.sites[0].line) == (1, 10 * LEAK_BYTES, line)
    peak = client.peak(RUN)
    assert [site.bytes for site in peak.sites if site.line == line] == [peak.step.step * LEAK_BYTES]
    (leak,) = client.diagnose(RUN).problems
    assert (leak.kind, leak.ranks, leak.bytes_per_step, leak.sites[0].line) == (
        "leak",
        [1],
        LEAK_BYTES,
        line,
    )


def test_an_error_has_the_cause_and_the_remedy(client):
    with pytest.raises(QueryError, match=r"^there is no run 'typo'; `rankmem runs`"):
        client.peak("typo")
    with pytest.raises(QueryError, match="whole number"):
        client.steps(RUN, rank=-1)


def test_it_imports_neither_torch_nor_grpc(recorded):
    source = "import sys, rankmem.query as q; q.Client().runs(); "
    source += "print({'torch', 'grpc'} & set(sys.modules))"
    assert recorded.execute(*python("-c", source)).stdout == "set()\n"
