"""Every panel's query, against a real Prometheus that scrapes a real run and a GPU's recording."""

import json
import re

import pytest

import forked
from harness import EXECUTABLE, MIB, PROGRAMS, ROOT, TESTS, get, python, wait_for
from prometheus import Prometheus

FOLDER = ROOT / "deploy/grafana/dashboards"
BOARDS = {file.stem: json.loads(file.read_text()) for file in FOLDER.glob("*.json")}
QUERIES = {
    f"{name}: {panel['title']}: {target['refId']}": target
    for name, board in sorted(BOARDS.items())
    for panel in board["panels"]
    for target in panel["targets"]
}
OF_A_GPU = [name for name in QUERIES if "CUDA" in name]
RUN = r"""bob's "real" (run) \1"""
DOUBLES = PROGRAMS.parent / "doubles"


@pytest.fixture(scope="module")
def prometheus(shared_workspace):
    prometheus = Prometheus(shared_workspace, shared_workspace.aggregator.metrics_address)
    forked.record(shared_workspace, ROOT / "examples/incidents/kept_outputs.py", run=RUN, ranks=2)
    # Only a rank that is connected has a lag.
    steady = python(TESTS / "programs/steady.py", "0")
    shared_workspace.start(
        EXECUTABLE, "run", "--aggregator", shared_workspace.aggregator.address, "--", *steady
    )
    return prometheus


@pytest.fixture(scope="module")
def replayed(shared_workspace):
    """Four ranks from a recording, for which doubles stand in for the GPU and its driver."""
    if not DOUBLES.exists():
        pytest.skip("this torch came without NCCL's header")
    lines = [
        f"segment 4096 {160 * MIB}",
        f"block {100 * MIB} {100 * MIB} 1",
        f"block {60 * MIB} 0 0",
        "attach",
    ]
    lines += [f"statistics {160 * MIB} {100 * MIB} 0", f"largest {60 * MIB}", "step", "step"]
    variables = {
        "LD_PRELOAD": str(DOUBLES / "cuda/libcuda.so.1"),
        "DOUBLE_DEVICES": "1",
        "DOUBLE_CONTEXTS": "0",
        "RANKMEM_SIMULATED_GPU": "H100",
    }
    command = [
        "env",
        *(f"{name}={value}" for name, value in variables.items()),
        PROGRAMS / "feed_cuda_trace",
    ]
    shared_workspace.rankmem("run", "--record", "files", "--", *command, stdin="\n".join(lines))
    shared_workspace.rankmem(
        "replay",
        "files",
        "--run=gpu",
        "--ranks=4",
        "--aggregator",
        shared_workspace.aggregator.address,
    )


def filled(query, run):
    """As Grafana would ask with that run, and all ranks, devices and instances."""
    values = {
        "rank": ".*",
        "device": ".*",
        "instance": ".*",
        "__rate_interval": "10s",
        "__range": "1h",
    }
    query = re.sub(r"\$(\w+)", lambda found: values[found[1]], query)
    return query.replace("${run:regex}", re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", run))


def answer(prometheus, name, run, label=None):
    query = filled(QUERIES[name]["expr"], run)
    rows = wait_for(lambda: prometheus.rows(query), 30)
    legend = set(re.findall(r"{{(\w+)}}", QUERIES[name]["legendFormat"]))
    assert all(legend <= labels.keys() for labels, _ in rows)
    return {labels.get(label): value for labels, value in rows}


@pytest.mark.parametrize("name", [name for name in QUERIES if name not in OF_A_GPU])
def test_the_panel_has_data_with_the_labels_of_its_legend(prometheus, name):
    assert all(value >= 0 for value in answer(prometheus, name, RUN).values())


def test_the_categories_are_those_of_the_fullest_ranks_last_step(shared_workspace, prometheus):
    fullest = max(
        shared_workspace.query("compare", RUN, "--step", 39)["ranks"],
        key=lambda rank: rank["peak_bytes"],
    )
    wait_for(
        lambda: (
            answer(prometheus, "run: Categories at the peak: A", RUN, "category")
            == fullest["at_peak"]
        ),
        30,
    )


@pytest.mark.usefixtures("replayed")
def test_the_gpus_panels_show_its_recording(prometheus):
    assert [answer(prometheus, name, "gpu")[None] for name in OF_A_GPU] == [160 * MIB, 60 * MIB]
    parts = answer(prometheus, "run: The whole device: A", "gpu", "part")
    assert (parts["tensors"], parts["free_cache"]) == (100 * MIB, 60 * MIB)
    wait_for(
        lambda: (
            answer(prometheus, "run: Peaks by rank: A", "gpu", "rank")
            == dict.fromkeys("0123", 100 * MIB)
        ),
        30,
    )


@pytest.mark.usefixtures("replayed")
def test_a_simulated_run_is_marked_and_a_real_one_is_not(prometheus):
    for run, simulated, title in [("gpu", 1, "gpu (simulated)"), (RUN, 0, RUN)]:
        assert answer(prometheus, "run: Hardware: A", run) == {None: simulated}
        assert list(answer(prometheus, "runs: Peak: A", run, "title")) == [title]
        assert answer(prometheus, "runs: Simulated runs: A", run) == {None: simulated}
    mapping = BOARDS["run"]["panels"][0]["fieldConfig"]["defaults"]["mappings"][0]
    assert mapping["options"]["1"]["text"] == "simulated"


def test_each_variable_has_values(prometheus):
    for board in BOARDS.values():
        for variable in board["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert None not in wait_for(
                lambda query=series, by=label: prometheus.ask(filled(query, RUN), by)
            )


def test_the_rules_name_only_metrics_that_exist(prometheus):
    used = set(
        re.findall(r"(?<![:\w])rankmem_\w+", (ROOT / "deploy/prometheus/rules.yml").read_text())
    )
    wait_for(
        lambda: (
            used
            <= set(
                json.loads(get(f"http://{prometheus.address}/api/v1/label/__name__/values"))["data"]
            )
        ),
        30,
    )


def test_the_committed_dashboards_are_the_generated_ones(workspace):
    workspace.execute(*python(ROOT / "tools/dashboards.py", "generated"))
    generated = {
        file.stem: json.loads(file.read_text())
        for file in (workspace.folder / "generated").iterdir()
    }
    assert generated == BOARDS, "run ./dev format"
    (panel,) = (
        panel for panel in BOARDS["run"]["panels"] if panel["title"] == "Categories at the peak"
    )
    assert len(panel["fieldConfig"]["overrides"]) == 10
