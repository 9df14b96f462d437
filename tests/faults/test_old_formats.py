"""What a release has written stays readable. A new version adds its own folder of fixtures.

Each holds one stream of run `old`. It has a parameter of 1,000 bytes, and in step n an input of
100 (n + 1) and an activation of 10 from line 20 of /app/train.py. The store was left by a crash
after the third of five messages, in the middle of step 1.
"""

import gzip

import grpc
import pytest

from fuzz.seeds import frames_of
from harness import TESTS

FIXTURES = TESTS / "fixtures/v1"
RECORDING = (FIXTURES / "recording.rankmem").read_bytes()


def check(workspace):
    steps = workspace.steps("old")
    assert [(step["complete"], step["peak_bytes"], step["at_peak"]["input"]) for step in steps] == [
        (True, 1110, 100),
        (True, 1210, 200),
    ]
    site = workspace.query("peak", "old", "--step", 1)["sites"][-1]
    assert (site["file"], site["line"], site["module"], site["bytes"]) == (
        "/app/train.py",
        20,
        "net",
        10,
    )


def send(aggregator, messages):
    with grpc.insecure_channel(aggregator.address, [("grpc.enable_http_proxy", 0)]) as channel:
        list(channel.stream_stream("/rankmem.v1.IngestService/Ingest")(iter(messages), timeout=30))


def test_the_first_recording_format_imports(workspace):
    workspace.rankmem("import", FIXTURES / "recording.rankmem", "--run", "old")
    check(workspace)


def test_a_client_of_the_first_protocol_is_understood(workspace):
    send(workspace.serve(), frames_of(RECORDING))
    check(workspace)


def test_the_first_store_opens_and_its_stream_goes_on(workspace):
    workspace.data.mkdir()
    (workspace.data / "rankmem.sqlite").write_bytes(
        gzip.decompress((FIXTURES / "store.sqlite.gz").read_bytes())
    )
    assert workspace.query("timeline", "old", "--step", 0)["peak"]["bytes"] == 1110
    hello, *batches = frames_of(RECORDING)
    send(workspace.serve("--max-age", "36500d"), [hello, *batches[2:]])
    check(workspace)


def test_a_newer_recording_or_protocol_is_refused_with_the_remedy(workspace):
    (workspace.folder / "newer").write_bytes(RECORDING[:8] + b"\x63" + RECORDING[9:])
    assert "version 99" in workspace.rankmem("import", "newer", "--run", "new", status=1).stderr
    hello_of_version_99 = b"\x12\x02\x08\x63"
    with pytest.raises(grpc.RpcError, match="upgrade"):
        send(workspace.serve(), [hello_of_version_99])
