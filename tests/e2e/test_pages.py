"""A program that was written against the released protocol reads each paged answer."""

import grpc
import pytest
from google.protobuf import descriptor_pb2, message_factory

from harness import TESTS

FIXTURES = TESTS / "fixtures/v1"


@pytest.fixture(scope="module")
def call(shared_workspace):
    """Gives a function that makes one call of the query service."""
    address = shared_workspace.aggregator.address
    for run, files in {"job": "job/rank-*.rankmem", "other": "recording.rankmem"}.items():
        shared_workspace.rankmem(
            "import", *FIXTURES.glob(files), "--run", run, "--aggregator", address
        )
    protocol = descriptor_pb2.FileDescriptorSet.FromString(
        (FIXTURES / "protocol.binpb").read_bytes()
    )
    messages = message_factory.GetMessages(protocol.file)
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:

        def call(method, **fields):
            request = messages[f"rankmem.v1.{method}Request"](run="job", **fields)
            stub = channel.unary_unary(f"/rankmem.v1.QueryService/{method}")
            answer = stub(request.SerializeToString(), timeout=60)
            return messages[f"rankmem.v1.{method}Response"].FromString(answer)

        yield call


@pytest.mark.parametrize(
    ("method", "field", "more"),
    [
        ("ExplainPeak", "sites", {}),
        ("GetTree", "nodes", {}),
        ("CompareRuns", "lines", {"other_run": "other"}),
        ("ListSteps", "steps", {}),
    ],
)
def test_pages_of_one_entry_add_up_to_the_whole_answer(call, method, field, more):
    whole = call(method, **more)
    entries = list(getattr(whole, field))
    assert len(entries) > 2
    assert not whole.next_page_token
    token = ""
    for entry in entries:
        page = call(method, page_size=1, page_token=token, **more)
        assert list(getattr(page, field)) == [entry]
        token = page.next_page_token
    assert not token
