"""A data directory that one may read but not write, such as a colleague's or an archived one."""

import gzip
import os

import pytest

from harness import EXECUTABLE, TESTS, parse_response

# Root would write whatever the modes say.
OBEYING_MODES = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


@pytest.mark.parametrize("writer", ["ended", "running", "killed"])
@pytest.mark.parametrize("folder_mode", [0o555, 0o755], ids=oct)
def test_it_is_read_whole_and_left_as_it_was(workspace, writer, folder_mode):
    data = workspace.folder / "file:a b?mode=rw#100%41"
    source = ["--data-dir", data]
    if writer != "ended":
        aggregator = workspace.serve(*source)
        source = ["--aggregator", aggregator.address]
    workspace.rankmem("import", TESTS / "fixtures/v1/recording.rankmem", "--run", "old", *source)
    if writer == "killed":
        aggregator.process.kill()
        aggregator.process.wait()
    files = sorted(data.iterdir())
    for file in files:
        file.chmod(0o444)
    data.chmod(folder_mode)

    prefix = OBEYING_MODES if os.geteuid() == 0 else []
    result = workspace.execute(*prefix, EXECUTABLE, "steps", "old", "--json", "--data-dir", data)
    data.chmod(0o755)

    peaks = [step["peak_bytes"] for step in parse_response(result.stdout)["steps"]]
    assert peaks == [1110, 1210, 1000]
    assert sorted(data.iterdir()) == files


def test_a_store_of_version_1_is_read_as_it_is(workspace):
    store = gzip.decompress((TESTS / "fixtures/v1/store.sqlite.gz").read_bytes())
    file = workspace.data / "rankmem.sqlite"
    workspace.data.mkdir()
    file.write_bytes(store)
    file.chmod(0o444)
    workspace.data.chmod(0o555)

    prefix = OBEYING_MODES if os.geteuid() == 0 else []
    result = workspace.execute(*prefix, EXECUTABLE, "timeline", "old", "--step", "0", "--json")
    workspace.data.chmod(0o755)

    assert parse_response(result.stdout)["peak"]["bytes"] == 1110
    assert list(workspace.data.iterdir()) == [file]
    assert file.read_bytes() == store
