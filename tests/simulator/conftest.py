import collections
import json
import re

import pytest


@pytest.fixture
def simulate(workspace):
    """Runs a script on simulated GPUs. The result's `values` has each line that it has printed as
    JSON, and its `blind_reads` the summary's count for each line of the script.
    """

    def run(source, *flags, gpus=1, ranks=None, **options):
        workspace.simulate(ranks or gpus, *flags)
        result = workspace.record_script(source, ranks=ranks, **options)
        lines = result.stdout.splitlines()
        result.values = [json.loads(line) for line in lines if line.startswith(("[", '{"'))]
        rows = re.findall(r"^ +(\d+)  train\.py:(\d+)", result.stderr, re.MULTILINE)
        script = (workspace.folder / "train.py").read_text().splitlines()
        result.blind_reads = collections.Counter()
        for count, line in rows:
            result.blind_reads[script[int(line) - 1].strip()] += int(count)
        return result

    return run
