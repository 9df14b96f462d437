"""Whatever goes wrong around it, training ends as it would have, after a line or two at most."""

import os
import resource
import signal

import pytest

from faults.jobs import STEADY, Job, figures
from harness import processes_with, python, reserve_address, wait_for


def train_briefly(workspace, *flags, env=None):
    """Returns the lines of warning."""
    result = workspace.rankmem("run", "--run", "test", *flags, "--", *python(STEADY, "5"), env=env)
    assert result.stdout == workspace.execute(*python(STEADY, "5")).stdout
    return [line for line in result.stderr.splitlines() if "no rank reported" not in line]


def test_without_an_aggregator_the_steps_are_kept_and_the_message_stores_them(workspace):
    address = reserve_address()
    absent, kept = train_briefly(workspace, "--aggregator", address)
    assert f"no aggregator answers at {address}" in absent
    workspace.rankmem(*kept.partition("to store it: rankmem ")[2].split())
    assert [step["complete"] for step in workspace.steps()] == [True] * 5


def test_a_name_that_does_not_resolve_is_no_different(workspace):
    # A label of more than 63 letters fails before any server is asked.
    lines = train_briefly(workspace, "--aggregator", f"{'x' * 64}.invalid:7460")
    assert 1 <= len(lines) <= 2
    assert "is kept" in lines[-1]


def test_rejected_credentials_are_named_but_not_shown(workspace):
    aggregator = workspace.serve(env={"RANKMEM_INGEST_TOKEN": "right"})
    refused, kept = train_briefly(
        workspace, "--aggregator", aggregator.address, env={"RANKMEM_INGEST_TOKEN": "hunter2"}
    )
    assert "the ingest token is wrong" in refused
    assert "is kept" in kept
    assert "hunter2" not in refused + kept + aggregator.log.read_text()


def test_an_aggregator_that_stops_reading_holds_nothing_up_and_can_be_given_the_rest(workspace):
    aggregator = workspace.serve()
    job = Job(workspace, aggregator.address)
    job.wait_for_more(5)
    aggregator.process.send_signal(signal.SIGSTOP)
    (kept,) = job.finish()
    aggregator.process.send_signal(signal.SIGCONT)

    workspace.rankmem(*kept.partition("to store it: rankmem ")[2].split())
    assert figures(workspace, job.run) == job.undisturbed()


def test_a_killed_relay_is_replaced_and_later_steps_are_exact(workspace):
    job = Job(workspace, workspace.serve().address)
    job.wait_for_more(10)
    os.kill(job.relay(), signal.SIGKILL)
    job.wait_for_more(80)
    (line,) = job.finish()
    assert "relay was killed" in line

    ours, calm = figures(workspace, job.run), job.undisturbed()
    assert ours.keys() == calm.keys()
    assert 0 < sum(not step["complete"] for step in ours.values()) < job.steps - 10
    assert all(step == calm[number] for number, step in ours.items() if step["complete"])
    (run,) = workspace.query("runs")["runs"]
    assert (run["attempt"], run["running_ranks"], run["lost_events"] > 0) == (0, 0, True)


def test_a_stopped_relay_is_woken_at_the_end(workspace):
    job = Job(workspace, workspace.serve().address)
    job.wait_for_more(5)
    relay = job.relay()
    os.kill(relay, signal.SIGSTOP)
    assert job.finish() == []
    assert figures(workspace, job.run) == job.undisturbed()
    wait_for(lambda: relay not in [int(folder.name) for folder in processes_with("relay")])


def test_a_full_disk_under_the_spool_leaves_no_file(workspace):
    job = Job(workspace, reserve_address())
    resource.prlimit(job.relay(), resource.RLIMIT_FSIZE, (0, 0))
    _, lost = job.finish()
    assert "is lost" in lost
    assert [path for path in (workspace.folder / "spool").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [
        ("absent", "no C++ compiler"),
        (
            "false",
            "does not compile for torch",
        ),  # as with a torch or a Python that it does not know
        ("sh -c 'for last; do :; done; echo junk > $last' --", "not recording"),
    ],
)
def test_a_probe_that_cannot_be_built_or_loaded_is_one_line(workspace, compiler, cause):
    lines = train_briefly(
        workspace, env={"CXX": compiler, "RANKMEM_CACHE_DIR": str(workspace.folder)}
    )
    assert len(lines) <= 2  # the first says that it is compiling
    assert cause in lines[-1]


def test_a_torch_without_what_the_client_hooks_into_is_one_line(workspace):
    aggregator = workspace.serve()
    script = workspace.script(f"""
        import rankmem, torch

        del torch.optim.Optimizer._patch_step_function
        rankmem.start("{aggregator.address}")
        print(torch.nn.Linear(2, 2)(torch.ones(2)).shape[0])
        rankmem.step()
    """)
    result = workspace.execute(*python(script))
    assert result.stdout == "2\n"
    (line,) = result.stderr.splitlines()
    assert "_patch_step_function" in line


ENDINGS = {
    "exec": ("os.execvp('sh', ['sh', '-c', 'exit 3'])", 3),
    "_exit": ("os._exit(4)", 4),
    "raise": ("raise KeyError", 1),
    "ctrl-c": ("os.killpg(0, signal.SIGINT); time.sleep(60)", 128 + signal.SIGINT),
    "sigterm": ("os.killpg(0, signal.SIGTERM); time.sleep(60)", 128 + signal.SIGTERM),
    "fork": ("os.fork() and os.wait(); sys.exit(5)", 5),
}


@pytest.mark.parametrize(("ending", "status"), ENDINGS.values(), ids=ENDINGS)
def test_any_ending_keeps_its_status_and_the_last_allocation(workspace, ending, status):
    (workspace.folder / "tmp").mkdir()
    source = f"""
        import os, signal, sys, time
        import rankmem, torch

        signal.signal(signal.SIGINT, signal.default_int_handler)
        rankmem.step()
        last = torch.empty(12345, dtype=torch.uint8)
        {ending}
    """
    workspace.record_script(source, status=status, env={"TMPDIR": str(workspace.folder / "tmp")})
    assert workspace.query("peak", "test")["step"]["peak_bytes"] == 12345
    assert list((workspace.folder / "tmp").iterdir()) == []
    assert not (workspace.folder / "spool").exists()


def test_starting_and_stopping_many_times_leaks_nothing(workspace):
    name = f"{workspace.folder.name}-{os.getpid()}"
    script = workspace.script(f"""
        import os
        import rankmem, torch

        for _ in range(30):
            rankmem.start("{workspace.serve().address}", "{name}")
            torch.empty(1)
            rankmem.step()
            rankmem.stop()
            rings = open("/proc/self/maps").read().count("rankmem-ring")
            print(len(os.listdir("/proc/self/fd")), rings)
    """)
    result = workspace.execute(*python(script))
    assert result.stderr == ""
    (same_each_time,) = set(result.stdout.splitlines())
    assert same_each_time.endswith(" 0")
    assert workspace.query("runs")["runs"][0]["attempt"] == 29
    wait_for(lambda: not processes_with(f"--run={name}"))
