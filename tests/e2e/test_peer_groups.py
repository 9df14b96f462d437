"""Real ranks state their placements, and are then compared with their peers alone."""

import re

import pytest

import forked
from browser import CHROMIUM, chromium, opened
from harness import EXECUTABLE, MIB, TESTS, line_of, wait_for
from rankmem.query import Client

PROGRAM = TESTS / "programs/parallel.py"
MICROBATCHES, WIDTH = 6, 64


def record(workspace, words, ranks):
    """Returns the comparison of a steady step, and the problems. The run is named `words`."""
    forked.record(workspace, PROGRAM, *words.split(), run=words, ranks=ranks)
    comparison = workspace.query("compare", words, "--step", 5)
    return comparison, workspace.query("diagnose", words)["problems"]


def groups_of(comparison):
    return [rank["peer_group"] for rank in comparison["ranks"]]


def in_flight(comparison):
    return [group.get("microbatches_in_flight") for group in comparison["peer_groups"]]


# Under 1F1B, stage i of n runs n - i forward passes before its first backward pass. With two stages
# on each of two ranks, rank i runs 2 + 2 * (1 - i) of them to warm up, and then one more.
@pytest.mark.parametrize(
    ("words", "groups", "microbatches"),
    [
        ("scheduled 1F1B 3", ["stage0", "stage1", "stage2"], [3, 2, 1]),
        ("scheduled GPipe 2", ["stage0", "stage1"], [MICROBATCHES, MICROBATCHES]),
        ("scheduled Interleaved1F1B 2", ["stage0+2", "stage1+3"], [5, 3]),
        ("scheduled ZBVZeroBubble 2", ["stage0+3", "stage1+2"], [4, 4]),
        ("by_hand 4", ["stage0", "stage1", "stage2", "stage3"], [4, 3, 2, 1]),
        ("by_hand 2 chatty", ["stage0", "stage1"], [2, 1]),
        ("by_hand 3 chatty", ["stage0", "stage1", "stage2"], [3, 2, 1]),
        ("named_mesh", ["stage0", "stage1"], [None, None]),
    ],
)
def test_a_healthy_pipeline_has_a_group_for_each_stage(
    shared_workspace, words, groups, microbatches
):
    comparison, problems = record(shared_workspace, words, len(groups))
    assert (groups_of(comparison), in_flight(comparison)) == (groups, microbatches)
    assert not shared_workspace.report()["has_hooks"]
    assert (comparison["outliers"], problems) == ([], [])


@pytest.mark.parametrize(
    ("words", "ranks"),
    [
        ("ring", 2),
        ("ring planted", 4),
        ("handed_out", 3),
        ("tensor_parallel", 4),
        ("extra_copy", 2),
    ],
)
def test_ranks_that_do_the_same_work_are_all_peers(shared_workspace, words, ranks):
    comparison, _ = record(shared_workspace, words, ranks)
    assert groups_of(comparison) == ["all"] * ranks


@pytest.mark.parametrize(("words", "ranks"), [("fsdp1", 2), ("fsdp2", 4)])
def test_uneven_shards_have_the_digest_of_the_whole_model(shared_workspace, words, ranks):
    comparison, _ = record(shared_workspace, words, ranks)
    assert groups_of(comparison) == ["all"] * ranks
    whole, sharded = shared_workspace.report(ranks - 1)["digests"]
    assert (sharded, int(sharded["elements"])) == (whole, 2 * 255 * WIDTH)


def test_a_replayed_recording_of_a_pipeline_has_its_stages(shared_workspace, monkeypatch):
    monkeypatch.setitem(shared_workspace.environment, "RANKMEM_RECORD_DIR", "recording")
    forked.record(shared_workspace, PROGRAM, "by_hand", 2, ranks=2)
    address = shared_workspace.aggregator.address
    shared_workspace.rankmem(
        "replay", "recording", "--run=many", "--ranks=6", "--aggregator", address
    )
    assert groups_of(shared_workspace.query("compare", "many")) == ["stage0", "stage1"] * 3


def test_ranks_that_train_different_models_are_not_compared(shared_workspace):
    comparison, problems = record(shared_workspace, "two_models", 4)
    assert [group["ranks"] for group in comparison["peer_groups"]] == [[0, 1], [2, 3]]
    assert (comparison["outliers"], problems) == ([], [])


@pytest.mark.parametrize(
    ("attribute", "cause"),
    [("experts", "routing"), ("parts", "routing"), ("experts", "longer_batches")],
)
def test_the_loads_of_experts_are_told_from_larger_batches(shared_workspace, attribute, cause):
    comparison, (problem,) = record(shared_workspace, f"experts {attribute} {cause}", 2)
    assert (problem["kind"], problem["ranks"], problem["cause"]) == ("rank_imbalance", [1], cause)
    assert ("batch" in problem["advice"]) == (cause == "longer_batches")
    (outlier,) = comparison["outliers"]
    assert outlier.get("cause") == ("routing" if cause == "routing" else None)


def test_one_step_of_uneven_routing_is_not_taken_for_a_long_batch(shared_workspace):
    _, (problem,) = record(shared_workspace, "experts experts spike", 2)
    assert (problem["kind"], problem["step"], problem["cause"]) == ("spike", 5, "routing")
    assert "batch" not in problem["summary"] + problem["advice"]


def test_the_optimizer_state_of_a_ranks_own_experts_is_not_replicated(shared_workspace):
    record(shared_workspace, "own_experts", 2)
    savings = shared_workspace.query("diagnose", "own_experts")["savings"]
    assert [saving["kind"] for saving in savings if "optimizer" in saving["kind"]] == []


def test_optimizer_state_is_sharded_among_the_replicas_of_a_stage(shared_workspace):
    comparison, _ = record(shared_workspace, "by_hand 2 ddp", 4)
    assert [group["data_parallel_size"] for group in comparison["peer_groups"]] == [2, 2]
    savings = shared_workspace.query("diagnose", "by_hand 2 ddp")["savings"]
    (saving,) = (each for each in savings if each["kind"] == "replicated_optimizer_state")
    # Each of two ranks would keep Adam's two moments for one of the two weights.
    assert saving["bytes"] == pytest.approx(2 * 4 * 32 * WIDTH**2, rel=0.05)
    assert "Each of the 2 ranks" in saving["summary"]
    assert "process_group" in saving["advice"]


def test_a_stage_that_runs_out_of_memory_in_its_first_step_is_known(shared_workspace):
    forked.record(shared_workspace, PROGRAM, "by_hand", 2, "failing", run="failing", ranks=2)
    groups = shared_workspace.query("compare", "failing")["peer_groups"]
    assert [(group["name"], group["limits_job"]) for group in groups] == [
        ("stage0", False),
        ("stage1", True),
    ]
    (problem,) = shared_workspace.query("diagnose", "failing")["problems"]
    assert "It runs stage 1 of a pipeline" in problem["summary"]
    assert shared_workspace.report()["has_hooks"]  # since no step has ended


PLANTED = "scheduled 1F1B 2 planted"


@pytest.fixture(scope="module")
def planted(shared_workspace):
    """Two stages of two replicas, of which rank 3 has 2 MiB more than rank 2."""
    return record(shared_workspace, PLANTED, 4)


def test_a_rank_is_measured_against_its_peer(planted):
    comparison, (problem,) = planted
    assert groups_of(comparison) == ["stage0", "stage0", "stage1", "stage1"]
    (outlier,) = comparison["outliers"]
    assert (outlier["rank"], outlier["reference_rank"], problem["ranks"]) == (3, 2, [3])
    # A microbatch that is being sent may live a moment longer on one rank.
    for found, size in [(outlier, outlier["excess_bytes"]), (problem, problem["bytes"])]:
        assert size == pytest.approx(2 * MIB, rel=0.1)
        assert found["sites"][0]["line"] == line_of(PROGRAM, "planted = ")


@pytest.mark.usefixtures("planted")
def test_compare_and_top_show_the_layout(shared_workspace):
    text = shared_workspace.rankmem("compare", PLANTED, "--step", 5).stdout
    assert re.findall(r"^  (stage\d) +(\S+) +(\d) ", text, re.MULTILINE) == [
        ("stage0", "0-1", "2"),
        ("stage1", "2-3", "1"),
    ]
    assert "The job is limited by stage1" in text
    assert "more than its peer, rank 2." in text
    screen = shared_workspace.rankmem("top", PLANTED, env={"COLUMNS": "160"}).stdout
    assert re.findall(r"^ *(\d) +(stage\d) .* \+[\d.]+ MiB", screen, re.MULTILINE) == [
        ("3", "stage1")
    ]


@pytest.mark.usefixtures("planted")
def test_python_gets_the_peer_groups(shared_workspace, monkeypatch):
    monkeypatch.setenv("RANKMEM_EXECUTABLE", EXECUTABLE)
    comparison = Client(data_dir=shared_workspace.data).compare(PLANTED, step=5)
    assert [rank.peer_group for rank in comparison.ranks] == ["stage0"] * 2 + ["stage1"] * 2
    assert [(group.stages, group.microbatches_in_flight) for group in comparison.peer_groups] == [
        ([0], 2),
        ([1], 1),
    ]


@pytest.mark.usefixtures("planted")
def test_the_metrics_name_each_ranks_group(shared_workspace):
    def labelled(name):
        pattern = rf'^{name}{{run="{PLANTED}",(.*)}} (\S+)'
        return dict(re.findall(pattern, shared_workspace.aggregator.scrape(), re.MULTILINE))

    assert wait_for(lambda: labelled("rankmem_rank_info")) == {
        f'rank="{rank}",peer_group="stage{rank // 2}"': "1" for rank in range(4)
    }
    assert labelled("rankmem_peer_group_ranks") == {
        'peer_group="stage0"': "2",
        'peer_group="stage1"': "2",
    }
    (spread,) = labelled("rankmem_step_peak_spread_bytes").values()
    assert float(spread) == pytest.approx(2 * MIB, rel=0.1)


@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")
@pytest.mark.usefixtures("planted")
def test_the_report_shows_the_stages_and_colours_only_the_rank_that_differs(shared_workspace):
    shared_workspace.rankmem("report", PLANTED, "--step", 5, "--output", "report.html")
    shades = "map => map.data[0].z.map(row => row[5] / map.data[0].zmax > 0.5)"
    with chromium() as browser, opened(browser, shared_workspace.folder / "report.html") as page:
        rows = [row.split("\t")[:3] for row in page.locator("#peer-groups tr").all_inner_texts()]
        assert rows[1:] == [["stage0", "0-1", "2"], ["stage1", "2-3", "1"]]
        assert page.input_value("#other") == "rank 2, step 5"
        assert page.eval_on_selector("#map", shades) == [False, False, False, True]
        page.select_option("#shade", "peak")
        page.wait_for_function("() => document.getElementById('map').data[0].z[0][5] > 1")
