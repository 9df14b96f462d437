"""`rankmem run` stores what its own relays had not sent, and speaks only of its own ranks."""

import re
import shlex
import signal

from harness import EXECUTABLE, python, reserve_address, wait_for

STEPS = 300

# It stops the aggregator, whose process id it is given, so that nothing more is acknowledged. Then
# it trains and runs out of memory. It ends only when its relay has given up.
FAILS_UNHEARD = f"""
    import os, signal, sys
    import rankmem, torch

    rankmem.step()
    print("begun", flush=True)
    os.kill(int(input()), signal.SIGSTOP)
    for step in range({STEPS} - 1):
        torch.empty(1 + step, dtype=torch.uint8)
        rankmem.step()
    try:
        torch.empty(2**45, dtype=torch.uint8)
    except RuntimeError:
        rankmem.stop()
    print("failed", flush=True)
    input()
    sys.exit(3)
"""

WAITS = """
    import sys
    import rankmem, torch

    kept = torch.empty(int(sys.argv[1]) * 2**20, dtype=torch.uint8)
    rankmem.step()
    print("begun", flush=True)
    input()
"""


def steps_stored(workspace, *source):
    listing = workspace.rankmem("runs", "--json", *source, status=None).stdout
    return sum(map(int, re.findall(r'"steps": "(\d+)"', listing)))


def tell(job, line=""):
    job.stdin.write(f"{line}\n")
    job.stdin.flush()


def unsent(workspace):
    return sorted((workspace.folder / "spool").rglob("*.rankmem"))


def fail_unheard(workspace, *flags, aggregator=None, source=(), env=None):
    """Returns `rankmem run` once its relay has left a recording and the aggregator is awake."""
    command = python(workspace.script(FAILS_UNHEARD))
    before = len(unsent(workspace))
    job = workspace.start(EXECUTABLE, "run", "--run=job", *flags, "--", *command, env=env)
    assert job.stdout.readline() == "begun\n"
    wait_for(lambda: steps_stored(workspace, *source))
    sleeper = aggregator.process if aggregator else job
    tell(job, sleeper.pid)
    assert job.stdout.readline() == "failed\n"
    wait_for(lambda: len(unsent(workspace)) > before)
    sleeper.send_signal(signal.SIGCONT)
    return job


def finish(job):
    text = job.communicate("\n")[1]
    assert job.returncode == 3
    return text


def assert_whole(workspace, *source):
    diagnosis = workspace.query("diagnose", "job", *source)
    assert (diagnosis["steps"], diagnosis.get("notices")) == (STEPS, None)
    assert [problem["kind"] for problem in diagnosis["problems"]] == ["out_of_memory"]


def test_run_stores_the_rest_before_its_summary_and_leaves_other_jobs_files_alone(workspace):
    other = ["--run=job", "--aggregator", reserve_address()]
    job = fail_unheard(workspace)
    ours = unsent(workspace)
    workspace.rankmem(
        "run", *other, "--", *python(workspace.script(WAITS, "b.py"), "1"), stdin="\n"
    )
    theirs = [file for file in unsent(workspace) if file not in ours]

    summary = finish(job)
    assert f"had 1 rank and {STEPS} steps" in summary
    assert "Problem: out_of_memory" in summary
    assert "rankmem import" not in summary
    assert_whole(workspace)
    assert len(theirs) == 1
    assert unsent(workspace) == theirs


def test_run_stores_the_rest_at_another_aggregator_too(workspace):
    aggregator = workspace.serve()
    job = fail_unheard(workspace, "--aggregator", aggregator.address, aggregator=aggregator)
    assert "rankmem import" not in finish(job)
    assert_whole(workspace)
    assert unsent(workspace) == []


def test_after_the_deadline_the_summary_says_what_is_missing_and_its_command_stores_it(workspace):
    source = ["--data-dir", "my data"]
    job = fail_unheard(workspace, *source, source=source, env={"RANKMEM_STORE_TIMEOUT": "0"})
    summary = finish(job)
    assert "Steps are missing. The record of rank 0 breaks off" in summary
    assert "No problem was found" not in summary
    assert "RANKMEM_STORE_TIMEOUT" in summary

    workspace.rankmem(*shlex.split(summary.partition("to store it: rankmem ")[2]))
    assert_whole(workspace, *source)


def test_a_slow_aggregator_has_its_progress_shown_and_ctrl_c_gets_the_command(workspace):
    aggregator = workspace.serve()
    job = fail_unheard(workspace, "--aggregator", aggregator.address, aggregator=aggregator)
    # While another connection holds the store's lock, the aggregator answers and stores nothing.
    with workspace.open_store() as store:
        store.execute("BEGIN IMMEDIATE")
        tell(job)
        assert re.search(r"storing the steps .*: 0%", job.stderr.readline())
        job.send_signal(signal.SIGINT)
        assert job.wait() == 3
    line = job.stderr.read().splitlines()[-1]
    assert "storing was interrupted" in line

    command = shlex.split(line.partition("to store it: rankmem ")[2])
    workspace.rankmem(*command, env={"RANKMEM_DATA_DIR": "elsewhere"})
    assert_whole(workspace)


def test_a_timeout_that_is_no_time_is_refused_before_the_command_starts(workspace):
    result = workspace.record("echo", "ran", env={"RANKMEM_STORE_TIMEOUT": "soon"}, status=1)
    assert (result.stdout, "RANKMEM_STORE_TIMEOUT is 'soon'" in result.stderr) == ("", True)


def test_each_command_speaks_only_of_its_own_ranks_among_jobs_of_the_same_name(workspace):
    def start(*command):
        job = workspace.start(EXECUTABLE, "run", "--run=job", "--", *command)
        assert job.stdout.readline() == "begun\n"
        return job

    def latest_attempt_is(number):
        runs = workspace.query("runs")["runs"]
        return [(run["attempt"], run["steps"]) for run in runs] == [(number, 1)]

    script = workspace.script(WAITS)
    without_ranks = start("sh", "-c", "echo begun; read line")
    first = start(*python(script, "3"))
    wait_for(lambda: latest_attempt_is(0))
    second = start(*python(script, "7"))
    wait_for(lambda: latest_attempt_is(1))

    (line,) = without_ranks.communicate("\n")[1].splitlines()
    assert "no rank reported" in line
    summary = first.communicate("\n")[1]
    assert ("3.0 MiB" in summary, "7.0 MiB" in summary) == (True, False)
    suggestion = summary.splitlines()[-1].partition(": rankmem ")[2]
    assert "3.0 MiB" in workspace.rankmem(*suggestion.split()).stdout
    summary = second.communicate("\n")[1]
    assert ("7.0 MiB" in summary, "attempts" in summary) == (True, False)
