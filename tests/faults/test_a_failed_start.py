"""What keeps the client from starting is said once, and costs the job no time."""

import os
import sys

import pytest

from harness import EXECUTABLE, python, reserve_address
from rankmem import _build

TRAINING = """
    import rankmem, torch

    for _ in range(20):
        torch.nn.Linear(2, 2)(torch.ones(2))
        rankmem.step()
    print("trained")
"""


@pytest.fixture
def builds(workspace, monkeypatch):
    """Installs a compiler that fails, and returns a function that counts the builds."""
    compiler = workspace.script("#!/bin/sh\nexit 1", "compiler")
    compiler.chmod(0o755)
    for name, value in {"CXX": compiler, "RANKMEM_CACHE_DIR": workspace.folder}.items():
        monkeypatch.setenv(name, str(value))
        workspace.environment[name] = str(value)
    announcements = []
    monkeypatch.setattr(_build, "warn", announcements.append)
    return lambda: sum("compiling" in line for line in announcements)


def fail_to_build(**options):
    with pytest.raises(_build.BuildError) as failure:
        _build.probe_library(**options)
    return str(failure.value)


def test_of_ranks_that_start_together_only_one_tries_a_build_that_fails(workspace, builds):
    workspace.script(TRAINING)
    ranks = "for rank in 0 1 2; do $0 train.py & done; wait"
    result = workspace.record("sh", "-c", ranks, sys.executable)
    assert result.stdout.count("trained") == 3
    assert result.stderr.count("compiling the probe") == 1
    assert result.stderr.count("does not compile for torch") == 3
    assert result.stderr.count("rankmem doctor --build-probe") == 2


def test_a_failed_build_is_tried_again_on_request_with_other_settings_or_after_a_day(
    workspace, builds, monkeypatch
):
    assert fail_to_build() in fail_to_build()
    assert builds() == 1
    changes = [
        lambda: workspace.script("#!/bin/sh\n# a newer one\nexit 1", "compiler"),
        lambda: monkeypatch.setenv("CXX", f"{workspace.folder}/compiler -m64"),
        lambda: monkeypatch.setenv("CPATH", "/more/headers"),
        lambda: [os.utime(file, (0, 0)) for file in workspace.folder.glob("*.failed")],
        lambda: fail_to_build(retry=True),
    ]
    for count, change in enumerate(changes, 2):
        change()
        fail_to_build()
        fail_to_build()
        assert builds() == count


def test_the_doctor_reports_a_failed_build_and_tries_again_if_asked(workspace, builds):
    workspace.script('#!/bin/sh\ncase "$*" in *" -c "*) exit 1;; esac', "compiler")
    fail_to_build()
    for flags in ([], ["--build-probe"]):
        result = workspace.rankmem("doctor", "--python", sys.executable, *flags, status=1)
        assert "FAIL  probe       the probe does not compile" in result.stdout
        assert ("compiling the probe" in result.stderr) == bool(flags)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("version_info", (3, 15, 0), "cpython 3.15"), ("abiflags", "t", "free-threaded")],
)
def test_no_probe_is_compiled_for_an_unsupported_python(builds, monkeypatch, name, value, words):
    with monkeypatch.context() as patch:
        patch.setattr(sys, name, value)
        message = fail_to_build()
    assert words in message
    assert builds() == 0


def test_a_python_that_is_too_old_for_the_package_is_told_so(workspace):
    workspace.script("", "torch.py")
    source = (
        "import sys; sys.version_info = (3, 10, 0); import torch; print('rankmem' in sys.modules)"
    )
    result = workspace.record_script(source)
    assert result.stdout == "False\n"
    assert "is cpython 3.10, and rankmem needs CPython 3.11 to 3.14" in result.stderr


def train_with_relay(workspace, launcher):
    """Returns the lines of warning."""
    script = workspace.script(f"#!/bin/sh\n{launcher}", "relay")
    script.chmod(0o755)
    source = f"\n    import rankmem; rankmem.start('{reserve_address()}'){TRAINING}"
    variables = {"RANKMEM_EXECUTABLE": str(script)}
    result = workspace.execute(*python(workspace.script(source)), env=variables)
    assert result.stdout == "trained\n"
    return result.stderr.splitlines()


def test_a_relay_that_cannot_fork_says_so(workspace):
    workspace.script(
        '#include <cerrno>\nextern "C" int fork() { errno = EAGAIN; return -1; }', "f.cc"
    )
    workspace.execute("c++", "-shared", "-fPIC", "f.cc", "-o", "fork.so")
    cause, outcome = train_with_relay(workspace, f'LD_PRELOAD=./fork.so exec {EXECUTABLE} "$@"')
    assert "cannot fork: Resource temporarily unavailable" in cause
    assert "not recording" in outcome


def test_a_relay_that_never_detaches_does_not_hold_training_up(workspace):
    # It ends when the rank hangs up.
    assert train_with_relay(workspace, "exec cat <&4") == []


def test_a_ring_that_cannot_be_allocated_is_one_line(workspace):
    limit = """
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
    """
    result = workspace.record_script(limit + TRAINING + "    rankmem.start()")
    assert result.stdout == "trained\n"
    (line,) = (line for line in result.stderr.splitlines() if "not recording" in line)
    assert "cannot allocate the ring" in line
