"""Activities, models and tags reach the metrics, the report and the Python API."""

import re

import pytest

import forked
from browser import CHROMIUM, chromium, opened
from harness import EXECUTABLE, MIB, TESTS
from rankmem.query import Client

ACTIVITIES = ["setup", "training", "generation", "evaluation", "saving"]


@pytest.fixture(scope="module")
def job(shared_workspace):
    forked.record(shared_workspace, TESTS / "programs/activities.py")
    return shared_workspace


@pytest.fixture
def client(job, monkeypatch):
    monkeypatch.setenv("RANKMEM_EXECUTABLE", EXECUTABLE)
    return Client(data_dir=job.data)


def peaks_of(job, activity):
    return [size for step in job.steps() if (size := step["activity_peaks"][activity])]


def test_a_run_has_the_highest_peak_of_each_activity(job, client):
    (run,) = client.runs()
    assert run.activity_peaks == {name: max(peaks_of(job, name)) for name in ACTIVITIES}
    assert client.steps("test")[5].activity_peaks["saving"] == run.activity_peaks["saving"]


def test_the_metric_has_the_latest_peak_of_each_activity(job):
    pattern = r'^rankmem_activity_peak_bytes{.*activity="(\w+)"} (\S+)'
    series = re.findall(pattern, job.aggregator.scrape(), re.MULTILINE)
    assert {name: float(size) for name, size in series} == {
        name: peaks_of(job, name)[-1] for name in ACTIVITIES
    }


def test_python_splits_a_peak_by_model_and_by_tag(job, client):
    models = {model.name: model for model in client.peak_by("test", "model", step=7)}
    assert models["teacher"].categories["parameter"] == job.report()["weights"]
    assert {tag.name: tag.bytes for tag in client.peak_by("test", "tag", step=7)}["batch"] == MIB
    sites = client.peak("test", step=7).sites
    assert [site.bytes for site in sites if site.tag == "batch"] == [MIB]
    with pytest.raises(ValueError, match="'model' or 'tag'"):
        client.peak_by("test", "site")


@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")
def test_the_report_shows_the_activities_and_the_tags(job):
    job.rankmem("report", "test", "--step", 7, "--output", "report.html")
    with chromium() as browser, opened(browser, job.folder / "report.html") as page:
        rows = [row.split() for row in page.locator("#activity-peaks tr").all_inner_texts()]
        assert rows == [
            [name, f"{max(peaks_of(job, name)) / MIB:.1f}", "MiB"] for name in ACTIVITIES
        ]
        assert "moving average" in page.eval_on_selector("#flame", "node => node.data[0].labels")
        assert page.is_hidden("#peers")
