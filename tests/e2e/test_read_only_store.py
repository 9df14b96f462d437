"""A data directory that one may read but not write, such as a colleague's or an archived one."""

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
