"""The main job: an unchanged script, two real gloo ranks."""

import pytest

from harness import MIB, TESTS, line_of, python

SCRIPT = TESTS / "programs/ddp.py"


@pytest.fixture(scope="module", params=["gpt2", "resnet18"])
def job(request, shared_workspace):
    job = shared_workspace
    job.name = request.param
    job.summary = job.record(*python(SCRIPT, job.name, ranks=2), run=job.name).stderr
    return job


@pytest.mark.parametrize("rank", [0, 1])
def test_weights_gradients_and_optimizer_state_equal_arithmetic(job, rank):
    model = job.report(rank)
    adam_state = 2 * model["parameters"] + 4 * model["tensors"]  # two moments and a float32 counter
    steps = job.steps(job.name, rank)
    assert [step["step"] for step in steps] == list(range(7))
    for step in steps:
        assert step["at_end"]["parameter"] == step["at_peak"]["parameter"] == model["parameters"]
        assert step["at_end"]["gradient"] == model["parameters"]
        assert step["at_end"]["optimizer_state"] == adam_state
        assert step["at_end"]["buffer"] == model["buffers"]
    assert steps[-1]["at_peak"]["optimizer_state"] == adam_state
    assert steps[-1]["at_end"]["communication"] == model["parameters"]
    assert not steps[-1]["traced"]


def test_the_categories_add_up_to_the_peak_on_every_step(job):
    steps = job.query("steps", job.name)["steps"]
    assert len(steps) == 2 * 8
    for step in steps:
        assert step["complete"]
        assert sum(step["at_peak"].values()) == step["peak_bytes"]
        assert sum(step["at_end"].values()) == step["end_bytes"]


def test_the_rank_with_the_idle_tensor_is_the_outlier_with_its_line(job):
    (outlier,) = job.query("compare", job.name, "--step", 6)["outliers"]
    assert (outlier["rank"], outlier["excess_bytes"]) == (1, 24 * MIB)
    site = outlier["sites"][0]
    assert (site["file"], site["line"]) == (str(SCRIPT), line_of(SCRIPT, "idle = "))
    assert (site["bytes"], site["category"]) == (24 * MIB, "unknown")


def test_the_summary_and_the_table_say_so_too(job):
    for text in (job.summary, job.rankmem("compare", job.name).stdout):
        assert "Rank 1 stands out: 24.0 MiB" in text
        assert f"ddp.py:{line_of(SCRIPT, 'idle = ')}" in text


@pytest.mark.parametrize(("by", "field"), [("site", "sites"), ("module", "modules"), ("op", "ops")])
def test_every_split_of_a_peak_adds_up_to_it_largest_first(job, by, field):
    peak = job.query("peak", job.name, "--by", by)
    sizes = [part["bytes"] for part in peak[field]]
    assert peak["step"]["rank"] == 1
    assert sum(sizes) == peak["step"]["peak_bytes"]
    assert sizes == sorted(sizes, reverse=True)


def test_a_ranks_timeline_reaches_its_peak_and_the_jobs_lies_between_one_and_all(job):
    peaks = [rank["peak_bytes"] for rank in job.query("compare", job.name, "--step", 5)["ranks"]]
    alone = job.query("timeline", job.name, "--step", 5, "--rank", 0, "--points", 10)
    assert max(point["bytes"] for point in alone["points"]) == peaks[0]
    merged = job.query("timeline", job.name, "--step", 5)
    assert max(peaks) < merged["peak"]["bytes"] <= sum(peaks)
    assert merged["hosts"][0]["peak"] == merged["peak"]
