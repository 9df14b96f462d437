"""A recording of real training, sent as many ranks; and real training whose steps repeat."""

import re

import pytest

from harness import EXECUTABLE, TESTS, python, reserve_address, wait_for

STEPS = 30
SCRIPT = f"""
    import rankmem, torch

    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    for _ in range({STEPS}):
        model.zero_grad()
        model(torch.randn(8, 16)).square().mean().backward()
        rankmem.step()
"""


@pytest.fixture(scope="module")
def recorded(shared_workspace):
    """The figures of each step, as importing the recording gives them."""
    shared_workspace.rankmem(
        "run", "--record", "files", "--", *python(shared_workspace.script(SCRIPT))
    )
    aggregator = shared_workspace.aggregator.address
    shared_workspace.rankmem("import", "files", "--run", "imported", "--aggregator", aggregator)
    return figures(shared_workspace, "imported")


def figures(workspace, run, rank=0):
    names = ("complete", "peak_bytes", "at_peak", "at_end", "phase_peaks", "allocations")
    return [{name: step[name] for name in names} for step in workspace.steps(run, rank)]


def replay(workspace, run, *flags, **options):
    aggregator = workspace.aggregator.address
    return workspace.rankmem(
        "replay", "files", "--run", run, "--aggregator", aggregator, *flags, **options
    )


def skipped_steps(workspace, run):
    with workspace.open_store() as store:
        question = """SELECT count(*) FROM repeats, attempts, runs
                      WHERE attempt = attempts.id AND run = runs.id AND name = ?"""
        return store.execute(question, [run]).fetchone()[0]


def test_every_rank_has_the_recordings_steps(shared_workspace, recorded):
    report = replay(shared_workspace, "many", "--ranks", 40).stdout
    assert report.startswith(f"Stored {40 * STEPS} steps and ")
    assert figures(shared_workspace, "many", 0) == figures(shared_workspace, "many", 39) == recorded
    (run,) = (run for run in shared_workspace.query("runs")["runs"] if run["name"] == "many")
    assert (run["ranks"], run["running_ranks"], run["lost_events"]) == (40, 0, 0)


def test_a_longer_run_goes_on_with_the_steady_step(shared_workspace, recorded):
    replay(shared_workspace, "long", "--ranks", 2, "--steps", 100)
    assert figures(shared_workspace, "long", 1) == recorded + recorded[-1:] * (100 - STEPS)


def test_with_varied_sizes_nothing_repeats(shared_workspace, recorded):
    replay(shared_workspace, "varied", "--ranks", 3, "--steps", 50, "--vary")
    peaks = {
        step["peak_bytes"]
        for rank in range(3)
        for step in figures(shared_workspace, "varied", rank)
    }
    assert len(peaks) > 100
    assert min(peaks) >= min(step["peak_bytes"] for step in recorded)
    assert skipped_steps(shared_workspace, "varied") == 0


def test_a_mixture_of_experts_goes_on_without_repeating_or_leaking(workspace):
    workspace.rankmem(
        "run", "--record", "files", "--", *python(TESTS / "programs/experts.py", "30")
    )
    workspace.rankmem("import", "files", "--run", "imported")
    imported = figures(workspace, "imported")
    replay(workspace, "long", "--ranks", 2, "--steps", 300)
    steps = figures(workspace, "long", 1)
    assert [step["complete"] for step in steps] == [True] * 300
    assert len({step["phase_peaks"]["backward"] for step in steps[200:]}) > 5
    assert {step["peak_bytes"] for step in steps[200:]} <= {step["peak_bytes"] for step in imported}


@pytest.mark.parametrize("repeats", ["on", "off"])
def test_a_real_relay_gives_the_same_figures_with_repeats_on_and_off(
    shared_workspace, recorded, repeats
):
    script = shared_workspace.folder / "train.py"
    shared_workspace.record(*python(script), run=repeats, env={"RANKMEM_REPEATS": repeats})
    assert figures(shared_workspace, repeats) == recorded
    skipped = skipped_steps(shared_workspace, repeats)
    assert skipped > STEPS / 2 if repeats == "on" else skipped == 0


def test_a_paced_replay_outlasts_a_restart_of_the_aggregator(shared_workspace, recorded, workspace):
    aggregator = workspace.serve(listen=reserve_address())
    flags = [
        "--run=paced",
        "--ranks=5",
        "--steps=200",
        "--pace=100",
        f"--aggregator={aggregator.address}",
    ]
    process = workspace.start(EXECUTABLE, "replay", shared_workspace.folder / "files", *flags)
    wait_for(lambda: any(run["steps"] > 20 for run in workspace.query("runs")["runs"]))
    aggregator.process.kill()
    aggregator.process.wait()
    workspace.serve(listen=aggregator.address)
    assert re.match("Stored 1000 steps .*\nAll ranks had warmed up", process.communicate()[0])
    assert figures(workspace, "paced", 4) == recorded + recorded[-1:] * (200 - STEPS)


@pytest.mark.usefixtures("recorded")
def test_a_replay_stays_on_loopback_and_within_its_time(shared_workspace):
    flags = ["files", "--run=refused", "--ranks=1"]
    # The address is refused as text, before anything is resolved or connected.
    assert (
        "not on loopback"
        in shared_workspace.rankmem(
            "replay", *flags, "--aggregator=elsewhere.invalid:1", status=1
        ).stderr
    )
    slow = ["--ranks=1", "--pace=0.01", "--timeout=0.2s"]
    assert "--timeout" in replay(shared_workspace, "slow", *slow, status=1).stderr
