"""The report in a real browser, held against the command line."""

import pickle
import re

import pytest

import forked
from browser import CHROMIUM, chromium, opened
from harness import MIB, TESTS, line_of, python, sample

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")

PROGRAM = TESTS / "programs/uneven.py"
RUN = '</script><img src=x onerror="alert(1)"> /* code */ ✓'
MODULE = "<img src=x onerror=alert(1)><b>&amp;"
SIZE = r"[\d.]+ [KMG]?i?B"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def report(workspace, browser, run, *flags):
    workspace.rankmem("report", run, "--output", "report.html", *flags)
    return opened(browser, workspace.folder / "report.html")


@pytest.fixture(scope="module")
def recorded(shared_workspace):
    forked.record(shared_workspace, PROGRAM, run=RUN, ranks=2)
    return shared_workspace


@pytest.fixture
def page(recorded, browser):
    with report(recorded, browser, RUN) as page:
        yield page


def sides_on(page):
    rows = (row.split("\t") for row in page.locator("#sides tr").all_inner_texts()[1:])
    return {name.strip(): re.findall(SIZE, " ".join(cells))[:2] for name, *cells in rows}


def sides_from(workspace, step):
    """With the fuller rank first."""
    table = workspace.rankmem("compare", RUN, "--step", step).stdout
    return {
        name: [one, zero]
        for name, zero, one in re.findall(rf"^ +(\w+) +({SIZE}) +({SIZE})$", table, re.MULTILINE)
    }


def click_cell(page, row, rows, column, columns):
    area = page.locator("#map .nsewdrag")
    box = area.bounding_box()
    area.click(
        position={
            "x": box["width"] * (column + 0.5) / columns,
            "y": box["height"] * (row + 0.5) / rows,
        },
        force=True,
    )


def test_it_begins_with_the_findings_of_the_command_line(recorded, page):
    (leak,) = recorded.query("diagnose", RUN)["problems"]
    card = page.locator("main section").first.locator(".problem").inner_text()
    for words in (
        "leak",
        "rank 1",
        leak["summary"],
        leak["advice"],
        f"uneven.py:{line_of(PROGRAM, '# the leak')}",
    ):
        assert words in card


def test_its_figures_are_those_of_the_command_line(recorded, page):
    peak = recorded.query("peak", RUN)["step"]
    assert page.get_attribute("body", "data-shown") == "rank 1, step 19"
    assert sides_on(page) == sides_from(recorded, 19)
    assert re.search(
        rf"\+4.8 MiB\s+unknown\s+programs/uneven.py:{line_of(PROGRAM, '# the leak')}",
        page.inner_text("#excess"),
    )

    labels = page.locator("#timeline .annotation-text").all_text_contents()
    assert f"peak {sides_on(page)['peak'][0]}" in labels
    heights = page.evaluate(
        "timeline.data[0].y.map((_, i) => timeline.data.reduce((sum, { y }) => sum + y[i], 0))"
    )
    assert max(heights) * 2**20 == peak["peak_bytes"]
    steps = recorded.query("steps", RUN)["steps"]
    grid = page.evaluate("document.getElementById('map').data[0].z")
    assert [grid[step["rank"]][step["step"]] * 2**20 for step in steps] == [
        step["peak_bytes"] for step in steps
    ]

    flame = page.evaluate("flame.data[0]")
    head = next(
        group
        for group in recorded.query("peak", RUN, "--by", "module")["modules"]
        if group["name"] == "head"
    )
    assert flame["values"][0] == peak["peak_bytes"]
    assert flame["values"][flame["labels"].index("head")] == head["bytes"]


def test_the_timeline_has_the_phases_in_their_order(recorded, page):
    phases = [
        span["phase"]
        for span in recorded.query("timeline", RUN, "--rank", 0, "--step", 9, "--points", 20000)[
            "phases"
        ]
    ]
    assert [phase for phase in phases if phase != "other"] == [
        "data_loading",
        "forward",
        "backward",
        "optimizer",
    ]
    assert {"forward", "backward", "optimizer"} & set(
        page.locator("#timeline .annotation-text").all_text_contents()
    )


def test_a_click_on_the_heat_map_opens_that_step(recorded, page):
    click_cell(page, 1, 2, 7, 21)
    page.wait_for_selector('body[data-shown="rank 1, step 7"]')
    assert sides_on(page) == sides_from(recorded, 7)
    assert page.is_visible("#timeline")


def test_markup_in_names_stays_text(page):
    assert page.inner_text("h1") == RUN
    assert any(MODULE in label for label in page.locator("#flame .slicetext").all_text_contents())
    assert page.locator("img, #flame tspan[style*=bold]").count() == 0


def test_a_run_with_more_ranks_and_steps_than_cells_keeps_its_peak(workspace, browser):
    script = workspace.script("""
        import rankmem, torch
        for _ in range(10):
            torch.ones(5000)
            rankmem.step()
    """)
    workspace.rankmem("run", "--record", "files", "--", *python(script))
    flags = [
        "--run=wide",
        "--ranks=130",
        "--steps=210",
        "--vary",
        f"--aggregator={workspace.aggregator.address}",
    ]
    workspace.rankmem("replay", "files", *flags)
    peak = workspace.query("peak", "wide")["step"]
    with report(workspace, browser, "wide") as page:
        assert (
            page.get_attribute("body", "data-shown") == f"rank {peak['rank']}, step {peak['step']}"
        )
        assert "2 ranks and 2 steps" in page.inner_text("#map-note")
        explained = page.evaluate("[...document.scripts].map((script) => script.id)")
        row = next(
            row
            for row in range(64, 0, -1)
            if not any(
                re.fullmatch(rf"detail-({2 * row}|{2 * row + 1})-(100|101)", name)
                for name in explained
            )
        )
        click_cell(page, row, 65, 50, 106)
        page.wait_for_selector("#step-note code")
        flags = page.inner_text("#step-note code").split()[3:]
        rank, step = int(flags[-3]), int(flags[-1])
        assert (rank // 2, step // 2) == (row, 50)
    with report(workspace, browser, "wide", *flags) as page:
        assert page.get_attribute("body", "data-shown") == f"rank {rank}, step {step}"
        assert page.is_visible("#flame")


@pytest.mark.parametrize(
    "name",
    [
        "lm_medium_ctx128_train.pickle",
        "hta_memory_timeline.raw.json.gz",
        "hta_nccl_rank1of2.pt.trace.json.gz",
    ],
)
def test_an_imported_file_has_a_report_that_says_what_it_lacks(workspace, browser, name):
    workspace.rankmem("import", sample(name), "--run", "file")
    with report(workspace, browser, "file") as page:
        assert "The imported file lacks" in page.inner_text("#step-note")
        assert (
            re.search(SIZE, page.inner_text("#step-title"))[0]
            in workspace.rankmem("peak", "file").stdout
        )


def test_a_mistyped_run_leaves_no_file(recorded):
    assert (
        "there is no run 'typo'"
        in recorded.rankmem("report", "typo", "-o", "typo.html", status=1).stderr
    )
    assert not list(recorded.folder.glob("typo*"))


def test_the_segments_at_a_failure_are_drawn_to_scale_with_the_line_that_splits_them(
    workspace, browser
):
    frames = [{"filename": f"{MODULE}.py", "line": 7, "name": "main"}]
    blocks = [
        {"size": mib * MIB, "requested_size": mib * MIB, "state": state, "frames": frames}
        for mib, state in ((300, "inactive"), (100, "active_allocated"), (400, "inactive"))
    ]
    failure = {"action": "oom", "size": 500 * MIB, "device_free": MIB, "frames": frames}
    segment = {"device": 0, "address": 2**40, "total_size": 800 * MIB, "blocks": blocks}
    snapshot = {"segments": [segment], "device_traces": [[failure]]}
    (workspace.folder / "failure.pickle").write_bytes(pickle.dumps(snapshot))
    workspace.rankmem("import", "failure.pickle", "--run", "test")

    with report(workspace, browser, "test") as page:
        assert "cause: fragmentation" in page.locator(".problem").first.inner_text()
        assert "when a request for 500.0 MiB failed." in page.inner_text("#layout-note")
        assert re.search(r"700.0 MiB\s+100.0 MiB", page.inner_text("#splitting"))
        assert f"{MODULE}.py:7" in page.inner_text("#splitting")
        assert page.locator("img").count() == 0
        drawn = page.locator(".segment span").all()
        assert [block.get_attribute("class") for block in drawn] == ["free", "live", "free"]
        widths = [block.bounding_box()["width"] for block in drawn]
        assert [width / widths[1] for width in widths] == pytest.approx([3, 1, 4], rel=0.02)


def test_a_failure_that_was_survived_is_shown_as_such(workspace, browser):
    workspace.record_script("""
        import contextlib, rankmem, torch

        with contextlib.suppress(RuntimeError):
            torch.empty(2**48, dtype=torch.uint8)
        torch.ones(1000)
        rankmem.step()
    """)
    with report(workspace, browser, "test") as page:
        assert "survived" in page.locator(".problem.survived h3").inner_text()
        assert "which the rank survived" in page.inner_text("#step-note")
        assert page.locator("#layout").is_hidden()
